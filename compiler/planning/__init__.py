"""From a program to a plan, before any code is made.

`steps` rewrites stages into the forms that kernels take, `sparsity` finds the cells that each must compute, `tasks`
groups them between the points where threads meet, and `layout` places tensors in memory. `folding` shortens formulas.
"""
