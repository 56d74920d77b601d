"""Training for deformable part models, and for the hand detector that is built on them."""
