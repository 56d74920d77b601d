"""Two-stage detectors: a bundle beside torchvision's eager model with the same weights, from frame to boxes and masks.

python benchmarks/regions.py [--trained CHECKPOINT BUNDLE LABELS] [--cpu-time]

torchvision's published forms get seeded weights, so their figures say nothing of accuracy. Bundles in FP32 are made
on the first run, unless build/benchmarks has them. Later runs only time them; do that with nothing else on the machine.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from common import VAL, WORK, row
from torch import nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from rcnns import arranged, image

from edgewright.export import convert
from edgewright.models.loading import load_checkpoint
from edgewright.runtime import Detections, Detector
from edgewright.runtime.device import cores, this_device
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import Evaluation

FOLDER, SCORE = WORK / "regions", 0.25
# For each: how many frames are timed, and the background's extra logit, which leaves a usual number of boxes.
SEEDED = {"fasterrcnn_mobilenet_v3_large_320_fpn": (12, 7.0), "maskrcnn_resnet50_fpn": (2, 9.0)}


class Call(nn.Module):
    def __init__(self, function: Callable[..., Any], channels: int = 0) -> None:
        super().__init__()
        self.forward, self.out_channels = function, channels


def rebuilt(path: Path) -> nn.Module:
    """A checkpoint of our `mask_rcnn`, as torchvision's own class around its layers."""
    saved, network = load_checkpoint(path)
    layout, given, head = network.layout, saved.spec.input, network.heads[0]
    anchors, names = AnchorGenerator(), [str(level) for level in range(layout.pooled)]
    anchors.cell_anchors = [
        torch.tensor(x).view(-1, 2).repeat(1, 2) * torch.tensor([-0.5, -0.5, 0.5, 0.5]) for x in layout.anchors
    ]

    def predict(pooled: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits, deltas = head(pooled)
        return nn.functional.pad(logits, (1, 0)), nn.functional.pad(deltas.unflatten(1, (4, -1)), (1, 0)).mT.flatten(1)

    return detection.MaskRCNN(
        Call(lambda x: {str(level): y for level, y in enumerate(network.levels(x)[0])}, network.proposer.inputs),
        min_size=given.height,
        max_size=given.width,
        image_mean=[value / 255 for value in given.mean],
        image_std=[value / 255 for value in given.std],
        rpn_anchor_generator=anchors,
        rpn_head=network.proposer,
        rpn_pre_nms_top_n_test=layout.candidates,
        rpn_post_nms_top_n_test=layout.proposals,
        rpn_score_thresh=layout.floor,
        box_roi_pool=ops.MultiScaleRoIAlign(names, 7, 2),
        box_head=nn.Identity(),
        box_predictor=Call(predict),
        box_score_thresh=SCORE,
        mask_roi_pool=ops.MultiScaleRoIAlign(names, 14, 2),
        mask_head=nn.Identity(),
        mask_predictor=Call(lambda x: nn.functional.pad(network.masks(x)[0], (0, 0, 0, 0, 1, 0))),
    ).eval()


def seeded(name: str, background: float, frame: np.ndarray) -> tuple[nn.Module, Path]:
    model = getattr(detection, name)(weights_backbone=None, box_score_thresh=SCORE)
    weights, bundle = FOLDER / f"{name}.pth", FOLDER / name
    if not weights.exists():
        torch.save(arranged(model, frame, background).state_dict(), weights)
    if not bundle.exists():
        convert(weights, bundle)
    model.load_state_dict(torch.load(weights))
    return model.eval(), bundle


@torch.inference_mode()
def race(name: str, model: nn.Module, bundle: Path, frames: list[np.ndarray], clock: Callable[[], float]) -> None:
    detector = Detector(bundle, score=SCORE)

    def theirs(frame: np.ndarray) -> int:
        (found,) = model([image(frame)])
        return len(found["masks"] > 0.5 if "masks" in found else found["boxes"])

    def ours(frame: np.ndarray) -> int:
        found = detector(frame)
        return len(found if found.size is None else found.masks)

    rounds = []
    for frame in (frames[0], *frames):
        start, wanted, middle, found = clock(), theirs(frame), clock(), ours(frame)
        rounds.append((1000 * (middle - start), 1000 * (clock() - middle), wanted, found))
    slow, fast = np.median(rounds[1:], 0)[:2].tolist()
    row(name, detector.result.precision, slow, fast, slow / fast, *np.mean(rounds[1:], 0)[2:].tolist())


@torch.inference_mode()
def box_map(model: Any, dataset: Dataset) -> float:
    """With torchvision's own resizing and padding, to set beside the verdict's reference."""
    model.roi_heads.score_thresh, found, truths = 0.01, [], []
    for _, frame, truth in dataset:
        (result,) = model([image(frame)])
        found.append(Detections(result["boxes"].numpy(), result["scores"].numpy(), result["labels"].numpy() - 1))
        truths.append(truth)
    return float(Evaluation(found, truths).precision().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trained", nargs=3, type=Path, metavar=("CHECKPOINT", "BUNDLE", "LABELS"))
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; pin it to one core")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    FOLDER.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(cores())
    print(this_device())
    row("", "precision", "torchvision, ms", "edgewright, ms", "times as fast", "its boxes a frame", "ours")
    if options.trained:
        path, bundle, data = options.trained
        model, dataset = rebuilt(path), open_dataset(data)
        race(path.parent.name, model, bundle, list(dataset.frames(50)), clock)
        print(f"box mAP in torchvision: {box_map(model, dataset):.2f}", file=sys.stderr)
    # At 3:2, neither side computes more padding than the other.
    frames = [cv2.resize(cv2.imread(str(path)), (720, 480)) for path in sorted((VAL / "images").iterdir())[:12]]
    for name, (count, background) in SEEDED.items():
        race(name, *seeded(name, background, frames[0]), frames[:count], clock)


if __name__ == "__main__":
    main()
