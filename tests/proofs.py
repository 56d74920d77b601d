"""What every detector has to show. tests/models/test_catalogue.py runs the quick part for all of them.

tests/models/test_proofs.py runs the whole for a few, and benchmarks/catalogue.py for any.

A detector's registration is tests/models/catalogue/NAME.yaml, which docs/development.md describes.
"""

import importlib
import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from torchvision import ops

from edgewright.calib_data import conveyor
from edgewright.export import convert
from edgewright.export.candidates.multi_stage import refusal
from edgewright.export.importers.conventions import Overrides
from edgewright.export.importers.source import Source
from edgewright.export.targets.profiles import TARGETS, VERSIONS, find_target
from edgewright.models.architecture import build, full_name
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Targets, normalised
from edgewright.models.staged import Fitted, Staged
from edgewright.models.training import settings
from edgewright.models.training.optimiser import LEARNING_RATE, Optimiser, schedule
from edgewright.models.training.pictures import Pictures
from edgewright.models.training.training_data import TrainingData
from edgewright.models.training.validation import pipeline
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.engines import NO_GRAPH, Settings
from edgewright.runtime.engines.plan import Library
from edgewright.runtime.inference.preprocess import InputShape, place, preprocessed
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import Evaluation
from edgewright.verify.progress import silent
from edgewright.verify.reference.detections import scored

REGISTERED = {
    path.stem: yaml.safe_load(path.read_bytes())
    for path in sorted(Path(__file__).with_name("models").glob("catalogue/*.yaml"))
}
ONE_GRAPH = [name for name, entry in REGISTERED.items() if "host" not in entry]
PICTURES, STEPS = 4, 100
# The mAP50 on its own training pictures from which a detector counts as having learnt them.
LEARNT = 90


def counted(entry):
    """Parameters and rows of a published form."""
    with torch.device("meta"):
        network = build(entry["arch"], entry["classes"], config=entry.get("config")).eval()
        side = entry.get("size", network.design.size)
        maps = [] if isinstance(network, Staged) else network(torch.zeros(1, 3, side, side))
    rows = sum(x.numel() for x in maps[1::2]) // entry["classes"]
    return {"parameters": sum(p.numel() for p in network.parameters()), "rows": rows}


def small(entry, names):
    """The cheapest form of a detector, and its spec."""
    torch.manual_seed(0)
    network = build(entry["arch"], len(names), config=entry.get("config"))
    side = entry.get("size", network.design.size)
    network.check_size(side, side)
    if not isinstance(network, Fitted):
        network.to(memory_format=torch.channels_last)
    return network, network.spec(names, side, side)


def round_trip(entry, steps=120):
    """Fit bare maps to the loss, and decode them in the runtime. Gives each box's IoU with what came back for it."""
    network, spec = small(entry, ["a", "b", "c"])
    side = spec.input.width
    shares = torch.tensor([[0.07, 0.11, 0.53, 0.41], [0.61, 0.19, 0.93, 0.87], [0.13, 0.57, 0.41, 0.83]])
    targets = Targets(torch.zeros(3, dtype=torch.long), shares * side, torch.tensor([2, 0, 1]))
    with torch.no_grad():
        pixels = torch.randn(2, 3, side, side)
        deployed = len(network.eval().maps(pixels[:1]))
        maps = [x[:1].clone().requires_grad_() for x in network.train().maps(pixels)]
    optimiser = torch.optim.Adam(maps, betas=(0.8, 0.9))
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = entry.get("map_lr", 0.3) * (1 - step / steps) ** 2
        optimiser.zero_grad()
        sum(network.loss(maps, targets).values()).backward()
        optimiser.step()
    network.maps = lambda _: maps[:deployed]
    found = pipeline(network.eval(), spec)(np.zeros((side, side, 3), np.uint8), 0.3)
    overlap = ops.box_iou(targets.xyxy, torch.from_numpy(found.xyxy))
    same = targets.labels[:, None] == torch.from_numpy(found.labels)
    return torch.nn.functional.pad(overlap * same, (0, 1)).amax(1).tolist()


def few_pictures(shared, folder):
    """Two labelled folders of real pictures whose objects stay visible at a small size: to learn, and others."""
    source = shared / "data/coco/val"
    data = json.loads((source / "instances.json").read_text())
    chosen = []
    for image in data["images"]:
        boxes = [box for box in data["annotations"] if box["image_id"] == image["id"]]
        side = max(image["width"], image["height"])
        if 2 <= len(boxes) <= 3 and all(
            side / 6 < min(b["bbox"][2:]) <= max(b["bbox"][2:]) < side * 0.8 for b in boxes
        ):
            chosen.append((image, boxes))
    used = {box["category_id"] for _, boxes in chosen[:PICTURES] for box in boxes}
    for name, part in (("learn", chosen[:PICTURES]), ("others", chosen[PICTURES : 2 * PICTURES])):
        (folder / name).mkdir(parents=True)
        for image, _ in part:
            shutil.copyfile(source / "images" / image["file_name"], folder / name / image["file_name"])
    labels = {
        "images": [image for image, _ in chosen[:PICTURES]],
        "annotations": [box for _, boxes in chosen[:PICTURES] for box in boxes],
        "categories": [category for category in data["categories"] if category["id"] in used],
    }
    (folder / "learn/instances.json").write_text(json.dumps(labels))
    return folder


def pictures_for(entry, shared, folder):
    """The same two folders, of the kind of `pictures` that the entry names. They are made once."""
    kind, count = entry.get("pictures", "coco"), entry.get("count", PICTURES)
    folder = folder / f"{kind}-{count}"
    if folder.exists():
        return folder
    if kind == "coco":
        return few_pictures(shared, folder)
    if kind == "faces":
        for name, labels in (("learn", "training.xml"), ("others", "testing.xml")):
            (folder / name).mkdir(parents=True)
            for item in open_dataset(shared / "data/faces" / labels).items:
                shutil.copyfile(item.path, folder / name / item.path.name)
        shutil.copyfile(shared / "data/faces/training.xml", folder / "learn/training.xml")
        return folder
    renderer = conveyor if kind == "conveyor" else importlib.import_module(kind)
    renderer.write(folder / "learn", range(count))
    renderer.write(folder / "others", range(count, count + PICTURES))
    # As in the other kinds, the verdict is one without labels.
    (folder / "others/instances.json").unlink()
    return folder


def learnt(entry, folder, steps):
    """Train on the pictures as they are. Gives the checkpoint, the network, and the loss at each step."""
    if "weights" in entry:
        return *load_checkpoint(Path(entry["weights"])), []
    dataset = open_dataset(folder / "learn")
    network, spec = small(entry, dataset.names)
    if entry.get("frozen"):
        network.backbone.requires_grad_(False)
    if isinstance(network, Fitted):
        return _fitted(entry, network, spec, dataset, steps)
    frames, boxes = [], []
    for index, (_, frame, truth) in enumerate(dataset):
        height, width = frame.shape[:2]
        x, y, across, down = place(spec, width, height)
        frames.append(preprocessed(spec, [InputShape(spec.input.width, spec.input.height)], frame)[0].copy())
        xyxy = truth.xyxy * ([across / width, down / height] * 2) + [x, y] * 2
        boxes.append((np.full(len(xyxy), index), xyxy.astype(np.float32), truth.labels))
    pixels = normalised(torch.from_numpy(np.stack(frames)), spec.input)
    targets = Targets(*(torch.from_numpy(np.concatenate(part)) for part in zip(*boxes)))
    if network.masked:
        disc = torch.linspace(-1, 1, 56)[:, None].hypot(torch.linspace(-1, 1, 56)) < 1
        targets = targets._replace(masks=disc.byte().mul(255).expand(len(targets.xyxy), -1, -1))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # The published ones are made for runs of thousands of steps.
            layer.momentum = 0.3
    optimiser, losses = Optimiser(network.train(), entry.get("lr", LEARNING_RATE), False), []
    for step in range(steps):
        network.zero_grad()
        total = sum(network.losses(pixels, targets).values())
        total.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        optimiser.step(step, schedule((step + 1) / steps))
        losses.append(total.item())
    saved = Checkpoint(full_name(entry["arch"]), spec, network.state_dict(), config=entry.get("config", {}))
    return saved, network.eval(), losses


def _fitted(entry, network, spec, dataset, epochs):
    """By its own procedure. Its losses are those of each round."""
    pictures, budget = Pictures(dataset, spec.input.width, silent), settings.Settings(epochs, lr=entry.get("lr"))
    random = np.random.default_rng(0)
    data = TrainingData(pictures, np.arange(len(dataset)), spec, budget, random, time.monotonic(), lambda _: None)
    losses = [sum(named.values()) for named in network.fit(data)]
    spec, config = network.spec(dataset.names, spec.input.width, spec.input.height), entry.get("config", {})
    saved = Checkpoint(full_name(entry["arch"]), spec, network.state_dict(), config=config | network.derived_config)
    return saved, network.eval(), losses


def detections(detect, folder):
    return [scored(detect, picture.frame) for picture in open_dataset(folder / "learn")]


def map50(found, folder):
    truths = [item.truth for item in open_dataset(folder / "learn").items]
    return round(float(Evaluation(found, truths).precision()[:, 0].mean()), 1)


def farthest(found, expected, count=10):
    """How far the worst of each picture's best boxes is from its twin, in pixels or in hundredths of its score."""
    gaps = [0.0]
    for ours, theirs in zip(found, expected):
        a, b = (np.column_stack((x.xyxy, x.scores * 100, x.labels * 1e3)) for x in (theirs[:count], ours))
        gaps += np.abs(a[:, None] - b).max(2).min(1, initial=1e3).tolist()
    return round(max(gaps), 3)


def refusals(path):
    """For a detector that a program on the host runs: the targets that refuse it, by reason."""
    model, found = Source(path, Overrides(), []).multi_stage, {}
    others = (f"{family}:{key}" for family, versions in VERSIONS.items() for key in list(versions)[1:])
    for target in map(find_target, (*TARGETS, *others)):
        if reason := refusal(model, target):
            found.setdefault(reason.replace(f"the target {target.name}", "it").replace(target.name, "it"), []).append(
                target.name
            )
    return found


def deployed(saved, network, folder, work, rtx):
    """Convert as a user would, and run what comes out. `rtx` is TensorRT-RTX's `Library`."""
    saved.save(work / "model.safetensors")
    expected = detections(pipeline(network, saved.spec), folder)
    facts = {"map50": map50(expected, folder)}
    if saved.spec.host:
        facts["refused"] = refusals(work / "model.safetensors")
    options = {"calib": folder / "learn", "data": folder / "others", "report_pictures": False}
    if saved.spec.host and not network.stages(saved.spec.input.width, saved.spec.input.height):
        convert(work / "model.safetensors", work / "bundle", **options)
        bundle = Bundle(work / "bundle")
        found = detections(bundle.pipeline(bundle.manifest.variants[0], NO_GRAPH, Settings()), folder)
        return facts | {NO_GRAPH: farthest(found, expected)}
    options |= {"targets": ["cpu", "tensorrt"], "precision": "int8"}
    report, bundle = convert(work / "model.safetensors", work / "bundle", **options), Bundle(work / "bundle")
    for engine in ("onnxruntime", "openvino"):
        found = detections(bundle.pipeline(bundle.manifest.reference, engine, Settings(), cached=False), folder)
        facts[engine] = farthest(found, expected)
    cpu, gpu = (next(v for v in bundle.manifest.variants if v.target == name) for name in ("cpu", "tensorrt"))
    facts["int8_map50"] = map50(detections(bundle.pipeline(cpu, "openvino", Settings()), folder), folder)
    facts["int8_share"] = round(report.targets[0].int8_share, 3)
    graphs = gpu.graphs if saved.spec.host else gpu.graphs[-1:]
    facts["tensorrt_rtx"] = all(rtx.build(bundle.read(graph.path), Settings(precision="int8")) for graph in graphs)
    return facts


def prove(entry, pictures, learn_only=False):
    """The whole proof: train, convert, and run in each engine. Gives the facts that benchmarks/proved/ records."""
    steps = entry.get("steps", STEPS)
    saved, network, losses = learnt(entry, pictures, steps)
    score = map50(detections(pipeline(network, saved.spec), pictures), pictures)
    facts = {"arch": saved.arch, "size": saved.spec.input.width, "steps": steps if losses else 0, "map50": score}
    if learn_only or (losses and score < LEARNT):
        return facts
    rtx = Library(importlib.import_module("tensorrt_rtx_bindings"))
    with tempfile.TemporaryDirectory() as work:
        return facts | deployed(saved, network, pictures, Path(work), rtx)
