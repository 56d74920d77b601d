"""YOLOR: Scaled-YOLOv4 with SiLU, and learnt vectors around each output layer that export folds away."""

from __future__ import annotations

from functools import partial
from typing import Any

from edgewright.models.darknet import scaled
from edgewright.models.darknet.network import assemble
from edgewright.models.darknet.writer import Writer
from edgewright.models.dense import Dense
from edgewright.models.parts.backbone import Backbone

BACKBONE = "csp"
FORMS: dict[str, dict[str, Any]] = {
    form: {"form": form, "size": size} for form, size in (("csp", 640), ("csp-x", 640), ("p6", 1280), ("w6", 1280))
}
_ANCHORS = (
    (19, 27, 44, 40, 38, 94),
    (96, 68, 86, 152, 180, 137),
    (140, 301, 303, 264, 238, 542),
    (436, 615, 739, 380, 925, 792),
)
_FORMS = {
    "csp": scaled.CSP,
    "csp-x": scaled.CSP_X,
    "p6": scaled.Form("focus", (64, 128, 256, 384, 512, 640), (0, 3, 7, 7, 3, 3), 3, _ANCHORS),
    "w6": scaled.Form("focus", (64, 128, 256, 512, 768, 1024), (0, 3, 7, 7, 3, 3), 3, _ANCHORS),
}


def build(backbone: Backbone | None, classes: int, form: str = "csp", size: int = 640, **options: Any) -> Dense:
    return assemble(partial(write, form=form), backbone, classes, size, **{"ported": True, **options})


def write(w: Writer, form: str) -> None:
    """Write the layers of one of `FORMS`."""
    scaled.write(w, _FORMS[form], implicit=True)
