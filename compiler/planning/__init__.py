"""From a program to a plan, before any code is made.

`rewriting` turns stages into the `steps` that kernels take. `sparsity` finds the cells that each must compute, `tasks`
groups them between the points where threads meet, and `layout` places tensors in memory. `folding` shortens formulas.
"""
