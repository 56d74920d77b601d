"""The devices that a bundle can be made for, and lowering a graph to what each of them reads."""
