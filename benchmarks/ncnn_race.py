"""Race ncnn on the network alone, at the full square input. Run it alone.

python benchmarks/ncnn_race.py [MODEL]...

It needs `pip install ncnn pnnx`. Those packages have no quantiser, so ncnn runs in FP32 and in bfloat16, and the faster
counts. Our side is the bundles of speed.py, and its time includes decoding and NMS.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cv2
import ncnn
import numpy as np
import stock
from common import VAL, WORK, Published, chosen_models, row
from speed import Rival, bundle, middle_race

from edgewright.runtime import Detector
from edgewright.runtime.device import cores, this_device
from edgewright.verify.benchmark.timing import time_in_turns

FRAMES, RACES = 8, 3


def converted(model: Published) -> Path:
    """The stem of the files that pnnx makes from the published one."""
    folder = WORK / "ncnn"
    if not (folder / f"{model.path.stem}.ncnn.param").exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model.path, folder / model.file)
        # Importing the package would import torch, which the program does not need.
        program = Path(find_spec("pnnx").origin).with_name("pnnx")
        subprocess.run([program, model.file], cwd=folder, check=True, capture_output=True)
    return folder / model.path.stem


def on_ncnn(stem: Path, blob: np.ndarray, bfloat16: bool) -> Rival | None:
    """None if ncnn cannot run what pnnx made."""
    network = ncnn.Net()
    network.opt.num_threads, network.opt.use_bf16_storage = cores(), bfloat16
    if network.load_param(f"{stem}.ncnn.param") or network.load_model(f"{stem}.ncnn.bin"):
        return None
    pixels = ncnn.Mat(blob[0]).clone()

    def run(_: np.ndarray) -> bool:
        with network.create_extractor() as extractor:
            extractor.input(network.input_names()[0], pixels)
            return not any(extractor.extract(name)[0] for name in network.output_names())

    return run if run(blob) else None


def main() -> None:
    print(this_device())
    row("model", "ncnn ms", "our ms", "gain")
    pictures = sorted((VAL / "images").iterdir())[:FRAMES]
    for name, model in chosen_models(sys.argv[1:]).items():
        frames = [cv2.resize(cv2.imread(str(path)), (model.size, model.size)) for path in pictures]
        blob, stem = stock.prepare(model, frames[0])[0], converted(model)
        rivals = dict(enumerate(filter(None, (on_ncnn(stem, blob, bfloat16) for bfloat16 in (False, True)))))
        if not rivals:
            row(name, "does not run")
            continue
        heat = time_in_turns(rivals, frames[:2])
        theirs, ours = middle_race(rivals[min(heat, key=heat.__getitem__)], Detector(bundle(model)), frames, RACES)
        row(name, theirs * 1000, ours * 1000, f"{theirs / ours:.2f}×")


if __name__ == "__main__":
    main()
