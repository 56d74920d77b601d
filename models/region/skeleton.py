"""The region skeleton: maps and proposals, box heads in turn, and perhaps masks. `runtime/hosts/region.py` runs it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

from edgewright.models.network import Design, Targets
from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.limits import bounded
from edgewright.models.region import sampling
from edgewright.models.region.heads import BoxHead, MaskHead
from edgewright.models.region.rpn import Proposer
from edgewright.models.region.sampling import Regions
from edgewright.models.staged import Stage, Staged
from edgewright.runtime.hosts.region import BINS, weights
from edgewright.runtime.spec import Head, Host

# A head's graph takes this many regions at once. Where a floor leaves few proposals, fewer rows waste less.
_BOX_ROWS = 100
_FEW_ROWS = 25
_MASK_ROWS = 2
# For each stage of a cascade: the IoU from which a region is an object, and the weight of its losses.
_CASCADE = (0.5, 1), (0.6, 0.5), (0.7, 0.25)


class Region(Staged):
    """A two-stage detector: a proposal network, and heads for each region."""

    def __init__(
        self,
        backbone: Backbone,
        neck: nn.Module,
        proposer: Proposer,
        heads: Sequence[BoxHead],
        size: int,
        samples: int,
    ) -> None:
        """A step of training learns from `samples` regions of each picture."""
        bounded(2048, samples=samples)
        super().__init__(backbone, Design(Head("boxes", (1,)), lambda *_: {}, 0.5, size, rate=2e-3))
        self.neck = neck
        self.proposer = proposer
        self.heads = nn.ModuleList(heads)
        self.layout = proposer.layout
        self._samples = samples
        self.masks: MaskHead | None = None
        self.mining = False
        """OHEM: whether those regions are the hardest, and not a random choice."""

    def levels(self, pixels: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The maps that propose, and by name those that are pooled."""
        levels = self.neck(self.backbone(pixels))
        return levels, self.named(levels)

    def named(self, levels: list[Tensor]) -> dict[str, Tensor]:
        """The levels that regions are pooled from, by their names as outputs."""
        return {f"map{level}": x for level, x in enumerate(levels[: self.layout.pooled])}

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The first stage."""
        levels, pooled = self.levels(pixels)
        logits, deltas = self.proposer(levels)
        return [x.permute(0, 2, 3, 1) for x in (*logits, *deltas, *pooled.values())]

    def host(self, width: int, height: int) -> Host:
        return Host("region", asdict(self.layout))

    def stages(self, width: int, height: int) -> dict[str, Stage]:
        names = [f"{role}{level}" for role in ("object", "delta") for level in range(len(self.layout.strides))]
        names += [f"map{level}" for level in range(self.layout.pooled)] if self.heads else ["class", "box"]
        stages = {"maps": Stage(self, (1, height, width, 3), tuple(names))}
        channels = self.proposer.inputs
        rows = min(_FEW_ROWS if self.layout.floor else _BOX_ROWS, self.layout.proposals)
        for index, head in enumerate(self.heads):
            stages[f"boxes{index}"] = Stage(head, (rows, BINS, BINS, channels), ("class", "box"), False)
        if self.masks:
            stages["masks"] = Stage(self.masks, (_MASK_ROWS, 2 * BINS, 2 * BINS, channels), ("mask",), False)
        return stages

    def losses(self, pixels: Tensor, targets: Targets) -> dict[str, Tensor]:
        levels, named = self.levels(pixels)
        # torchvision's poolings copy a map that has its channels last, each time.
        maps = [x.float().contiguous() for x in named.values()]
        proposals, losses = self.proposer.propose_with_losses(pixels, levels, targets, 4 * self._samples)
        for stage, (iou, weight) in enumerate(_CASCADE[: len(self.heads) or 1]):
            regions = sampling.labelled(proposals, targets, iou)
            chosen = self._sampled(regions, stage, maps, targets)
            logits, deltas = self.classify(stage, maps, chosen)
            for name, loss in sampling.mean(sampling.errors(logits, deltas, chosen, targets, weights(stage))).items():
                losses[name] = losses.get(name, 0) + weight * loss
            if stage + 1 < len(self.heads):
                moved = BoxCoder(weights(stage)).decode_single(deltas.detach().float(), chosen.xyxy)
                moved = ops.clip_boxes_to_image(moved, pixels.shape[2:])
                proposals = [moved[chosen.picture == picture] for picture in range(len(pixels))]
        if self.masks:
            losses["mask"] = self._mask_loss(self.masks, maps, chosen, targets)
        return losses

    def classify(self, stage: int, maps: list[Tensor], regions: Regions) -> tuple[Tensor, Tensor]:
        """Each region's logits and deltas."""
        return self.heads[stage](self._pooled(maps, regions, BINS))

    def _sampled(self, regions: Regions, stage: int, maps: list[Tensor], targets: Targets) -> Regions:
        if not self.mining:
            return sampling.at_random(regions, self._samples)

        def errors(some: Regions) -> dict[str, Tensor]:
            return sampling.errors(*self.classify(stage, maps, some), some, targets, weights(stage))

        return sampling.hardest(regions, self._samples, errors)

    def _pooled(self, maps: list[Tensor], regions: Regions, bins: int) -> Tensor:
        strides = self.layout.strides
        rois = regions.rois
        if self.layout.pooling == "max":
            return ops.roi_pool(maps[0], rois, bins, 1 / strides[0])
        first = strides[0].bit_length() - 1
        levels = ops.poolers.LevelMapper(first, first + len(maps) - 1)([regions.xyxy])
        parts = [ops.roi_align(x, rois[levels == level], bins, 1 / strides[level], 2) for level, x in enumerate(maps)]
        return torch.cat(parts)[levels.argsort(stable=True).argsort()]

    def _mask_loss(self, head: MaskHead, maps: list[Tensor], regions: Regions, targets: Targets) -> Tensor:
        regions = regions.only(regions.labels > 0)
        regions = regions.only(targets.masks.flatten(1).any(1).bool()[regions.objects])
        (logits,) = head(self._pooled(maps, regions, 2 * BINS))
        own = logits[torch.arange(len(logits)), regions.labels - 1].float()
        wanted = mask_targets(regions, targets, own.shape[-1])
        return functional.binary_cross_entropy_with_logits(own, wanted, reduction="sum") / max(own.numel(), 1)


def mask_targets(regions: Regions, targets: Targets, side: int) -> Tensor:
    """How much of each cell of each region its object covers."""
    low, high = (corner.repeat(1, 2) for corner in targets.xyxy[regions.objects].split(2, 1))
    # A border of nothing, since RoIAlign stretches a map's last cells past its edge.
    masks = functional.pad(targets.masks[:, None] / 255, (1, 1, 1, 1))
    cells = (regions.xyxy - low) / (high - low) * targets.masks.shape[1] + 1
    return ops.roi_align(masks, torch.cat((regions.objects[:, None], cells), 1), side, 1, 2, aligned=True)[:, 0]
