"""Which rows learn which object.

Candidates are flat lists of pairs, an object and a row (`cells`), for a whole batch. Work therefore grows with the
objects' area, and not with objects times rows. Finding candidates assumes one row a cell; `dynamic_k` takes any rows.
"""

from __future__ import annotations

from typing import Callable, NamedTuple

import torch
from torch import Tensor

from edgewright.models.dense import Rows
from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.losses import decoding, elementwise

Overlap = Callable[[Tensor, Tensor], Tensor]


class Matches(NamedTuple):
    """Pairs of an object and a row of its picture. A row has at most one object."""

    objects: Tensor
    cells: Tensor
    quality: Tensor
    """The score that the row should give, from 0 to 1."""


Assigner = Callable[[Rows, Targets], Matches]


def dynamic_k(
    targets: Targets,
    objects: Tensor,
    cells: Tensor,
    overlap: Tensor,
    cost: Tensor,
    most: int = 10,
    rounded: bool = False,
    again: bool = True,
) -> Matches:
    """SimOTA's step. An object takes its cheapest candidates, as many as its `most` best IoUs add up to, and at least
    one. Where objects want the same row, the cheapest gets it. All four tensors have one value for each pair.

    With `again`, an object that has lost all of its rows takes its cheapest free one. As published it gets none, and
    then loses in the same way at every step.
    """
    best = overlap * (_ranks(objects, -overlap) < most)
    total = best.new_zeros(len(targets.labels)).index_add(0, objects, best)
    count = (total.round() if rounded else total.floor()).clamp(min=1)
    pairs = Matches(objects, cells, overlap)
    wanted = _ranks(objects, cost) < count[objects]
    won = _resolve_conflicts(targets, pairs, wanted, cost)
    starved = (won.objects.bincount(minlength=len(count)) == 0)[objects]
    if not (again and starved.any()):
        return won
    place = _places(targets, pairs)
    free = (starved & ~torch.isin(place, place[wanted])).nonzero()[:, 0]
    wanted[free] = _ranks(objects[free], cost[free]) == 0
    return _resolve_conflicts(targets, pairs, wanted, cost)


@torch.no_grad()
def soft_dynamic(rows: Rows, targets: Targets, most: int = 13) -> Matches:
    """NanoDet-Plus's: dynamic k among the rows inside an object, whose class cost is the quality focal loss."""
    objects, cells = inside(rows, targets.xyxy)
    overlap = _overlaps(rows, targets, objects, cells)
    picture = targets.picture[objects]
    own = rows.logits[picture, cells, targets.labels[objects]]
    others = elementwise.quality_focal(rows.logits[picture, cells], None).sum(1) - elementwise.quality_focal(own, None)
    cost = others + elementwise.quality_focal(own, overlap) - 3 * (overlap + 1e-7).log()
    return dynamic_k(targets, objects, cells, overlap, cost, most)


@torch.no_grad()
def task_aligned(
    rows: Rows,
    targets: Targets,
    most: int = 13,
    alpha: float = 1.0,
    beta: float = 6.0,
    overlap: Overlap = boxes.iou,
    least: float = 8.0,
) -> Matches:
    """TOOD's: an object takes the `most` rows inside it with the highest score ** alpha * overlap ** beta."""
    objects, cells = inside(rows, targets.xyxy, least)
    fit = _overlaps(rows, targets, objects, cells, overlap).clamp(min=0)
    picture = targets.picture[objects]
    merit = rows.logits[picture, cells, targets.labels[objects]].sigmoid() ** alpha * fit**beta
    wanted = _ranks(objects, -merit) < most
    # A row that several objects want goes to the one that it fits best, among all that it lies in.
    place = picture * len(rows.priors) + cells
    wanted |= place[wanted].bincount(minlength=rows.box.shape[:2].numel())[place] > 1
    objects, cells, kept = _resolve_conflicts(
        targets, Matches(objects, cells, torch.arange(len(fit)).to(cells)), wanted, -fit
    )
    merit = merit[kept]
    fit = fit[kept]
    return Matches(
        objects, cells, merit * (_best(targets, objects, fit) / (_best(targets, objects, merit) + 1e-9))[objects]
    )


@torch.no_grad()
def atss(rows: Rows, targets: Targets, nearest: int = 9, scale: float = 5.0) -> Matches:
    """An object's candidates are its `nearest` rows on each level, each a square `scale` cells wide. It takes those
    inside it whose IoU is a standard deviation above their mean.
    """
    objects, cells = around(rows, targets.xyxy, 3)
    priors = rows.priors[cells]
    centre, size = boxes.centre_and_size(targets.xyxy[objects])
    shift = (priors[:, :2] - centre).abs()
    stride = priors[:, 2:4]
    level = torch.bucketize(cells, cells.new_tensor([r * c for r, c in rows.grids]).cumsum(0), right=True)
    near = _ranks(objects * len(rows.grids) + level, shift.square().sum(1)) < nearest
    fit = boxes.iou(boxes.about(priors[:, :2], stride * scale), targets.xyxy[objects])

    def total(values: Tensor) -> Tensor:
        return fit.new_zeros(len(targets.labels)).index_add(0, objects, values * near)[objects]

    count = total(torch.ones_like(fit))
    mean = total(fit) / count
    bar = mean + (total((fit - mean).square()) / (count - 1).clamp(min=1)).sqrt()
    # An object that would get no row, such as one narrower than a cell, gets its best one.
    allowed = near & (2 * shift <= size.clamp(min=rows.priors[0, 2])).all(1)
    wanted = allowed & (fit >= torch.minimum(bar, _best(targets, objects, fit * allowed)[objects]))
    objects, cells, _ = _resolve_conflicts(targets, Matches(objects, cells, fit), wanted, -fit)
    return Matches(objects, cells, _overlaps(rows, targets, objects, cells))


def atss_then_aligned(rows: Rows, targets: Targets) -> Matches:
    """ATSS while boxes are too rough to be ranked, then task-aligned.

    YOLOv6 and PicoDet switch at a set epoch. Going by the boxes also suits a fine-tuning, or a run of a few minutes.
    """
    fixed = atss(rows, targets)
    ready = _best(targets, fixed.objects, fixed.quality).mean() > 0.7
    return task_aligned(rows, targets) if ready else fixed


def inside(rows: Rows, xyxy: Tensor, least: float = 8.0) -> tuple[Tensor, Tensor]:
    """Pairs of an object and each row whose point lies in it. Sides count as at least `least` pixels."""
    centre, size = boxes.centre_and_size(xyxy)
    grown = boxes.about(centre, size.clamp(min=least))
    return _windows(rows, lambda point, stride: ((grown - point.repeat(2)) / stride).floor().long() + 1)


def around(rows: Rows, xyxy: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """Pairs of an object and each row, on every level, within `reach` cells of the cell that holds its centre."""
    centre = boxes.centre_and_size(xyxy)[0].repeat(1, 2)
    steps = xyxy.new_tensor([-reach] * 2 + [reach + 1] * 2).long()
    return _windows(rows, lambda _, stride: (centre / stride).long() + steps)


def spanned(ends: Tensor, height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Object, column and row of each cell in each object's window. Its right and bottom `ends` are left out."""
    left, top, right, bottom = torch.minimum(ends.clamp(min=0), ends.new_tensor([width, height] * 2)).unbind(1)
    counts = (right - left) * (bottom - top)
    objects = torch.repeat_interleave(counts)
    step = torch.arange(len(objects), device=objects.device) - (counts.cumsum(0) - counts)[objects]
    across = (right - left)[objects]
    return objects, left[objects] + step % across, top[objects] + step // across


def _windows(rows: Rows, window: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """From a level's first point and its stride, `window` gives each object's first cell, and the one past its last."""
    pairs = []
    start = 0
    for height, width in rows.grids:
        objects, column, row = spanned(window(rows.priors[start, :2], rows.priors[start, 2]), height, width)
        pairs.append((objects, start + row * width + column))
        start += height * width
    objects, cells = map(torch.cat, zip(*pairs))
    return objects, cells


def _overlaps(rows: Rows, targets: Targets, objects: Tensor, cells: Tensor, overlap: Overlap = boxes.iou) -> Tensor:
    return overlap(decoding.gfl(rows.box[targets.picture[objects], cells], rows.priors[cells]), targets.xyxy[objects])


def _best(targets: Targets, objects: Tensor, values: Tensor) -> Tensor:
    return values.new_zeros(len(targets.labels)).scatter_reduce(0, objects, values, "amax")


def _sorted(groups: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The order by group and then by value, and in that order each one's place in its group."""
    # One sort of whole numbers, which is far quicker than two. These rise as the floats whose bits they are.
    bits = values.float().view(torch.int32).long()
    order = ((groups << 32) + torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits) + 2**31).argsort(stable=True)
    counts = groups[order].unique_consecutive(return_counts=True)[1]
    return order, torch.arange(len(order), device=order.device) - (counts.cumsum(0) - counts).repeat_interleave(counts)


def _ranks(groups: Tensor, values: Tensor) -> Tensor:
    """Each value's place in its group, from 0 for the lowest."""
    order, places = _sorted(groups, values)
    return torch.empty_like(places).scatter(0, order, places)


def _places(targets: Targets, pairs: Matches) -> Tensor:
    """A number for each pair's row, distinct across pictures."""
    span = int(pairs.cells.max()) + 1 if len(pairs.cells) else 0
    return targets.picture[pairs.objects] * span + pairs.cells


def _resolve_conflicts(targets: Targets, pairs: Matches, wanted: Tensor, cost: Tensor) -> Matches:
    """Of the wanted pairs, each row's cheapest, in the order of pictures and rows."""
    index = wanted.nonzero()[:, 0]
    order, places = _sorted(_places(targets, pairs)[index], cost[index])
    return Matches(*(values[index[order[places == 0]]] for values in pairs))
