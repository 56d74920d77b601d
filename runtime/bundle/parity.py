"""What comparing an engine with its baseline gives."""

from __future__ import annotations

from dataclasses import dataclass, field

# The values of `Parity.cause`.
LOSS, FEW_PICTURES, BLIND_REFERENCE = "loss", "few_pictures", "blind_reference"


@dataclass
class Parity:
    """What judging gives. mAP values are points, and None where the pictures had no labels."""

    verdict: str = "unverified"
    reasons: list[str] = field(default_factory=list)
    reference_map: float | None = None
    map: float | None = None
    drop: float | None = None
    drop_interval: list[float] | None = None
    disagreement: float | None = None
    """The percentage of confident boxes that one side lacks."""
    disagreement_interval: list[float] | None = None
    reference_mask_map: float | None = None
    mask_map: float | None = None
    mask_drop: float | None = None
    mask_drop_interval: list[float] | None = None
    mask_disagreement: float | None = None
    """The measure that decides for masks when none are labelled, in percent."""
    mask_disagreement_interval: list[float] | None = None
    landmark_error: float | None = None
    """From the reference's, in percent of the distance between the eyes, or of the box's size."""
    landmark_error_interval: list[float] | None = None
    landmark_limit: float | None = None
    disagreement_limit: float | None = None
    """Only in a verdict that disagreement decided, which has no `loss`."""
    mask_disagreement_limit: float | None = None
    loss: float | None = None
    """The figure that decides for boxes: the drop in mAP by all the evidence, with labels or without."""
    loss_interval: list[float] | None = None
    labels_fit: bool | None = None
    """Whether the labels fit the reference well enough to count towards a pass. None without labels."""
    cause: str | None = None
    """What kept it from passing: a `LOSS`, clear or possible; `FEW_PICTURES`; or a `BLIND_REFERENCE`."""
