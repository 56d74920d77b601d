"""DETR and YOLOS as Hugging Face's transformers 4 and 5 save them: by name, as a folder, or as the weights in one."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any, Mapping

from torch import Tensor

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.readers.common import transformers
from edgewright.models.readers.common.file import File
from edgewright.models.readers.common.published import NORMALISATION, assuming
from edgewright.runtime.errors import InputError, gist, require
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.classes import COCO_BY_ID, placeholders

SCHEME = "hf"
_CONFIG = "config.json"
_PREPARATION = "preprocessor_config.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_KINDS = {"detr": transformers.detr, "yolos": transformers.yolos}
# The least of the sizes that both were trained on, in the commonest shape of a picture.
_WIDTH, _HEIGHT = 640, 480
_MAX_JSON = 2**24


def fetch(name: str) -> Path:
    """Download a model.

    `org/model`, or `org/model@revision`. Only the two configurations and the weights are downloaded.
    """
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    hub = require("huggingface_hub", "train")
    repository, _, revision = name.partition("@")

    def download(*files: str) -> Path:
        """The first of these that the repository has."""
        for file in files:
            try:
                return Path(hub.hf_hub_download(repository, file, revision=revision or None))
            except Exception as error:  # Those of the hub and of its HTTP client share no narrower base.
                failure = error
                if not isinstance(error, hub.errors.EntryNotFoundError):
                    break
        if files == (_PREPARATION,) and _is_absent(failure, hub):
            return Path()
        raise InputError(f"{file} cannot be downloaded from Hugging Face ({gist(failure.__cause__ or failure)})")

    _check_kind(_json(download(_CONFIG)))
    download(_PREPARATION)
    return download(*_WEIGHTS)


def _is_absent(error: Exception, hub: Any) -> bool:
    """Whether the repository lacks the file, as against being out of reach."""
    missing = hub.errors.EntryNotFoundError
    return isinstance(error, missing) and not isinstance(error, hub.errors.LocalEntryNotFoundError)


def read(file: File) -> Checkpoint | None:
    folder = file.path if file.path.is_dir() else file.path.parent
    if folder != file.path and not any(name.startswith("bbox_predictor.layers.") for name in file.weights):
        return None
    config = _json(folder / _CONFIG)
    if "model_type" in config:
        _check_kind(config)
    elif folder == file.path:
        return None
    else:
        # A file that was moved may lie beside another tool's config.json.
        config = {}
    if folder == file.path:
        stored = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
        if stored is None:
            raise InputError(f"has a {_CONFIG}, but neither {' nor '.join(_WEIGHTS)}")
        file = File(stored)
    kind = "yolos" if "vit.layernorm.weight" in file.weights else "detr"
    arch, options, weights = _KINDS[kind](file.weights, config)
    names, guessed = _names(config, weights)
    head = Head("detr", (1,), ((_WIDTH, _HEIGHT),))
    preparation = _json(folder / _PREPARATION)
    spec = Spec(_input(preparation), head, names, 1.0, guessed)
    if not config:
        spec = assuming(spec, "activation")
    if not preparation:
        spec = assuming(spec, *NORMALISATION)
    return Checkpoint(arch, spec, weights, config=options)


def _json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    if path.stat().st_size > _MAX_JSON:
        raise InputError(f"{path.name} is larger than the limit of {_MAX_JSON >> 20} MiB")
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path.name} is not a JSON object ({gist(error)})") from None


def _check_kind(config: Mapping[str, Any]) -> None:
    kind = config.get("model_type")
    if kind not in _KINDS:
        raise InputError(f"its model_type is {kind!r:.40}, and edgewright reads only {' and '.join(_KINDS)}")


def _names(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The classes, and whether they are guessed."""
    count = len(weights[max(name for name in weights if name.startswith("classes."))]) - 1
    names = [str(config.get("id2label", {}).get(str(label), f"LABEL_{label}")) for label in range(count)]
    if all(re.fullmatch(r"LABEL_\d+", name) for name in names):
        return COCO_BY_ID if count == len(COCO_BY_ID) else placeholders(count), ("names",)
    # COCO's unused ids are all called N/A.
    uses = Counter(names)
    return tuple(name if uses[name] == 1 else f"{name} {label}" for label, name in enumerate(names)), ()


def _input(preparation: Mapping[str, Any]) -> Input:
    scale = 1 / preparation.get("rescale_factor", 1 / 255) if preparation.get("do_rescale", True) else 1
    given = (
        preparation.get("image_mean") or (0.485, 0.456, 0.406),
        preparation.get("image_std") or (0.229, 0.224, 0.225),
    )
    mean, std = (
        tuple(round(value * scale, 4) for value in (values if isinstance(values, (list, tuple)) else [values] * 3))
        for values in (given if preparation.get("do_normalize", True) else (0, 1))
    )
    return Input(_WIDTH, _HEIGHT, "rgb", mean, std, "stretch")
