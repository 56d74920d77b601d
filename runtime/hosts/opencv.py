"""The parts of OpenCV that only some of its builds have."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import cv2

from edgewright.runtime.errors import MissingExtraError


def contrib(name: str) -> Any:
    """`cv2.<name>`, such as `HOGDescriptor` or `ximgproc.segmentation`."""
    try:
        return attrgetter(name)(cv2)
    except AttributeError:
        # The wheels share one folder, so removing one alone would break the other.
        raise MissingExtraError(
            f"this build of OpenCV {cv2.__version__} has no {name}: run `pip uninstall opencv-python "
            "opencv-python-headless opencv-contrib-python-headless`, then install edgewright with the [classical] extra"
        ) from None
