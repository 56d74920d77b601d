"""The labels of one picture."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from edgewright.verify.metrics.outlines import Masks


class Truth(NamedTuple):
    """The labelled boxes of one picture."""

    xyxy: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    """Regions that are neither to be found nor held against a detection."""
    difficult: np.ndarray | None = None
    """VOC's flag, which only VOC's protocol reads."""
    group: np.ndarray | None = None
    """Open Images' group-of boxes. Its protocol counts each as one object; set `crowd` on them too, for the others."""
    area: np.ndarray | None = None
    """COCO's own, which is the mask's. It sorts objects into small, medium and large."""
    verified: np.ndarray | None = None
    """Not one for each box: the classes that Open Images checked in this picture, present or absent. None means all."""
    landmarks: np.ndarray | None = None
    """[box, point, 2], and NaN where a point is not labelled."""
    masks: Masks | None = None
    """None in a set that has only boxes."""

    def select(self, mask: np.ndarray) -> Truth:
        """The boxes of a mask or an index array."""
        fields = {name: value for name, value in self._asdict().items() if name != "verified"}
        return self._replace(**{name: value[mask] for name, value in fields.items() if value is not None})

    def moved(self, scale: Sequence[float], shift: Sequence[float] = (0, 0)) -> Truth:
        """In a picture whose x and y are multiplied by `scale`, and then shifted."""
        landmarks = None if self.landmarks is None else self.landmarks * scale + shift
        masks = None if self.masks is None else self.masks.moved(scale, shift)
        return self._replace(xyxy=self.xyxy * (*scale, *scale) + (*shift, *shift), landmarks=landmarks, masks=masks)

    def relabel(self, new: np.ndarray) -> Truth:
        """With `new[label]` for each label. A class whose new label is negative is dropped."""
        verified = None if self.verified is None else new[self.verified][new[self.verified] >= 0]
        return self._replace(labels=new[self.labels], verified=verified).select(new[self.labels] >= 0)
