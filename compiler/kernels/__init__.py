"""Code generators. Each is written once, over the description of a CPU in `cpus`.

`kernel` has what they share, and `formulas` applies a step's formulas to results that are still in registers.
"""
