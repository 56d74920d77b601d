"""The compiled CPU engine: it turns a program into machine code for the CPU that it runs on.

A program (`program`, `expressions`) is a detector as plain data, with no machine code. `files` reads and writes it,
`checker` refuses one that does not add up, and `interpreter` says in NumPy what it means. These need only NumPy.

`building` compiles a program, through `planning`, `kernels` and `linking`, for one of the `cpus`. `engine` runs the
result, with the help of `running`. These need llvmlite too.
"""

VERSION = "1"
"""Raise it when compiled code starts to give other results, so that verdicts on the old code lapse."""
