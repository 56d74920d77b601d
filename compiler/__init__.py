"""The compiled CPU engine: it turns a program into machine code for the CPU that it runs on.

A program (`program`, `expressions`) is a detector as plain data, with no machine code. `files` reads and writes it,
`checker` refuses one that does not add up, and `interpreter` says in NumPy what it means. These need only NumPy.
"""
