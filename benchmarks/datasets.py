"""Time and peak memory of opening a huge dataset, and of refusing hostile files. Linux only.

python benchmarks/datasets.py [ROWS]
"""

from __future__ import annotations

import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from common import row

MEMORY_CAP = 2 * 10**9
# Open Images has 8.4 boxes a picture, 600 classes, and about 5 verified labels a picture.
_BOXES, _CLASSES, _VERIFIED = 8, 600, 5
_OPEN = """
import sys
from edgewright.runtime import InputError
from edgewright.verify.datasets.sources import open_dataset
try:
    dataset = open_dataset(sys.argv[1], pictures=sys.argv[1].endswith("png"))
    if not dataset.names:
        list(dataset)
    print(f"{len(dataset):,} pictures, {sum(len(item.truth.labels) for item in dataset.items):,} boxes")
except InputError as error:
    print("refused:", str(error).partition(": ")[2])
"""


def open_images(folder: Path, rows: int) -> Path:
    random = np.random.default_rng(0)
    corners = np.sort(random.random((9973, 2, 2)), 2).reshape(-1, 4)
    tails = [
        f",xclick,/m/0{index % _CLASSES:04x},1,{','.join(f'{side:.6f}' for side in box)},0,1,0,0,0\n"
        for index, box in enumerate(corners)
    ]
    with (folder / "train-bbox.csv").open("w") as boxes, (folder / "train-imagelabels.csv").open("w") as labels:
        boxes.write("ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,")
        boxes.write("IsOccluded,IsTruncated,IsGroupOf,IsDepiction,IsInside\n")
        labels.write("ImageID,Source,LabelName,Confidence\n")
        for start in range(0, rows, _BOXES):
            name = f"{start * 2654435761:016x}"
            boxes.writelines(name + tails[index % len(tails)] for index in range(start, start + _BOXES))
            labels.writelines(f"{name},verification,/m/0{(start + n) % _CLASSES:04x},0\n" for n in range(_VERIFIED))
    return folder / "train-bbox.csv"


def blank_png(path: Path, side: int) -> Path:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(side * (1 + side // 8))))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    return path


def measure(title: str, path: Path) -> None:
    """In a process of its own, whose start-up is included."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-c", _OPEN, str(path)],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
    )
    outcome = child.stdout.read().strip() if child.stdout else ""
    usage = os.wait4(child.pid, 0)[2]
    seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    row(title, *seconds, round(usage.ru_maxrss * 1024 / 1e6), outcome or "crashed")


def main(rows: int) -> None:
    row("file", "seconds", "CPU seconds", "peak MB", "outcome")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure("PNG of 32,000 × 32,000", blank_png(folder / "huge.png", 32_000))
        entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
        (folder / "a.xml").write_text(
            f'<!DOCTYPE annotation [<!ENTITY e0 "x">{entities}]><annotation>&e12;</annotation>'
        )
        measure("XML entities, 10¹² characters", folder / "a.xml")
        aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
        (folder / "data.yaml").write_text(f"a0: &a0 x\n{aliases}names: *a12")
        measure("YAML aliases, 10¹² values", folder / "data.yaml")
        table = open_images(folder, rows)
        measure(f"Open Images CSV of {rows:,} rows, with image-level labels", table)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
