"""What runs a detector that has no graph. Its verdict belongs to a version of OpenCV, as others' do to an engine's."""

from __future__ import annotations

from pathlib import Path

import cv2

from edgewright.runtime.engines.base import Engine, Session, Settings


class Adapter(Engine):
    def __init__(self, graph: bytes, settings: Settings, cache: Path | None = None) -> None:
        raise ValueError("it runs only detectors that have none")

    @classmethod
    def version(cls) -> str:
        return cv2.__version__

    def session(self) -> Session:
        raise NotImplementedError

    def int8_layers(self) -> set[str]:
        return set()
