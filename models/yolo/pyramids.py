"""The neck of YOLOv5, v8 and 11: up from the coarsest map to the finest, and down again."""

from __future__ import annotations

from typing import Sequence

from torch import nn

from edgewright.models.parts.layers.csp import Conv, Maker
from edgewright.models.yolo.table import Join, Table, doubling


def neck(
    widths: Sequence[int],
    first: Sequence[nn.Module],
    stage: Maker,
    last: Maker,
    narrowing: bool,
    given: Sequence[int] = (),
) -> Table:
    """The coarsest map goes through `first`. `stage` makes a block from its widths, and `last` makes the final one.

    With `narrowing`, a layer takes each map to the next one's width before it goes up. `given` are the widths of the
    inputs, where they are not those of the outputs.
    """
    table = Table(len(widths))
    width = widths[-1]
    passed = []
    for layer in first:
        top = table.add(layer)
    for level in reversed(range(len(widths) - 1)):
        if narrowing:
            top = table.add(Conv(width, widths[level]))
            width = widths[level]
        passed.append((top, width))
        table.add(Join(), table.add(doubling()), level)
        top = table.add(stage(width + (given or widths)[level], widths[level]))
        width = widths[level]
    table.outputs.append(top)
    for finer, coarser in zip(widths, widths[1:]):
        beside, width = passed.pop()
        table.add(Join(), table.add(Conv(finer, finer, 3, 2)), beside)
        block = stage if passed else last
        table.outputs.append(table.add(block(finer + width, coarser)))
    return table
