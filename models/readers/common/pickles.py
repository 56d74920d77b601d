"""Reading what `torch.save` wrote, with nothing imported and nothing run.

torch's restricted loader would do, but it refuses whole models in the format from before torch 1.6.
"""

from __future__ import annotations

import io
import math
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, Callable, Iterator

import torch
from torch import Tensor

from edgewright.models.readers.common.pickle_limits import Limited
from edgewright.runtime.errors import InputError, gist

MAX_BYTES = 2**32
_MAX_PICKLE = 2**26
_MAX_MODULES = 100_000
# YOLOv5 keeps its anchors expanded over the grid of the last picture that it saw.
_MAX_EXPANDED = 2**20
_GROUPS = ("_parameters", "_buffers", "_modules")
_STORAGES = {
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Double": torch.float64,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}
# Each of these names gets a stand-in: the classes of the packages that train detectors, and plain data.
_INERT = re.compile(
    r"(models?|utils|ultralytics|yolov[567]|yolox|nanodet|effdet|timm|torchvision|omegaconf|(pytorch_)?lightning\w*"
    r"|torch\.(nn|optim|amp|cuda\.amp))(\.\w+)*\.(v\d+)?[A-Z]\w*"
    r"|torch\.(Size|device|Tensor|b?float\d+|u?int\d+|bool|torch_version\.TorchVersion|nn\.functional\.\w+)"
    r"|torch\.(nn\.backends\.thnn\._get_thnn_function_backend|_C\._nn\.\w+)|torchvision\.ops\.boxes\.box_iou"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))|_codecs\.encode|typing\.Any"
    r"|argparse\.Namespace|types\.SimpleNamespace|pathlib(\._local)?\.\w*Path|datetime\.(date|datetime|timedelta)"
    r"|collections\.(Counter|defaultdict|deque)|(builtins|__builtin__)\.(set|frozenset|slice|range|dict|list|tuple"
    r"|int|long|float|str|unicode|bool|bytes|bytearray|object|getattr)|copy_?reg\._reconstructor"
)


class StandIn(OrderedDict):
    """An object of a class that was never imported. It has the attributes and the items that were pickled."""

    kind = ""
    """The class's full name."""
    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.__dict__.update((key, value) for key, value in state.items() if key != "kind")

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        """Parameters, buffers and submodules, as a module gives them."""
        for group in _GROUPS:
            if name in self.__dict__.get(group, ()):
                return self.__dict__[group][name]
        raise AttributeError(f"{self.kind} has no {name}")

    def extend(self, items: Any) -> None:
        """For pickled lists and queues, of which nothing is needed."""

    append = extend


def modules(root: StandIn) -> Iterator[tuple[str, StandIn]]:
    """Each module under this one, in order, with the prefix of its weights' names."""
    pending = [("", root)]
    for _ in range(_MAX_MODULES):
        if not pending:
            return
        prefix, module = pending.pop()
        if not isinstance(module, StandIn) or not all(isinstance(vars(module).get(key), dict) for key in _GROUPS):
            raise InputError(f"not a whole, valid checkpoint ({prefix[:80] or 'its model'} is no module)")
        yield prefix, module
        children = [(f"{prefix}{name}.", child) for name, child in module._modules.items() if child is not None]
        if len(prefix) > 1000:
            break
        pending += reversed(children)
    raise InputError(f"its modules contain themselves, or are more than {_MAX_MODULES}")


class _Unpickler(Limited):
    """The one in Python, whose memo is a dict: the one in C allocates whatever a damaged index asks for."""

    def __init__(self, stream: IO[bytes], storage: Callable[[str, torch.dtype, int], Tensor]) -> None:
        super().__init__(stream, encoding="latin1")
        self._storage = storage

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set the attributes of what it names, so it is given nothing that outlives it.
        full = f"{module}.{name}"
        if full == "dill._dill._load_type":
            # Ultralytics 8.0 saved with dill, which names built-in types through this.
            return lambda builtin: self.find_class("builtins", builtin)
        if full == "collections.OrderedDict":
            return OrderedDict
        if full in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return lambda *given: _view(*given[:4])
        if full in ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"):
            return lambda data, *_: data
        if module in ("torch", "torch.cuda") and name.removesuffix("Storage") in _STORAGES and "Storage" in name:
            return _STORAGES[name.removesuffix("Storage")]
        if not _INERT.fullmatch(full):
            raise InputError(f"its pickle names {full[:100]!r}, which is not allowed; nothing in it was run")
        return type("StandIn", (StandIn,), {"kind": full})

    def persistent_load(self, pid: Any) -> Any:
        # The old format keeps each class's source beside it.
        if pid[0] == "module":
            return pid[1]
        if not isinstance(pid[2], (str, int)):
            raise ValueError("a storage has no name")
        return self._storage(str(pid[2]), pid[1], pid[4])


def _view(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    if not all(isinstance(side, int) for side in size) or math.prod(size) > max(storage.numel(), _MAX_EXPANDED):
        raise ValueError("a tensor is larger than its data")
    return storage.as_strided(size, stride, offset)


def is_torch(start: bytes) -> bool:
    """Whether a file that starts so could be torch's: a zip, or a pickle of protocol 2 or later."""
    return start[:4] == b"PK\3\4" or (start[:1] == b"\x80" and start[1:2] in (b"\2", b"\3", b"\4", b"\5"))


def unpickle(path: Path) -> Any:
    """What a file of `torch.save` holds. Tensors are real, and other classes' objects are `StandIn`s."""
    storages: dict[str, Tensor] = {}
    room = path.stat().st_size
    if room > MAX_BYTES:
        raise InputError("larger than the limit of 4 GiB")

    def storage(key: str, dtype: torch.dtype, count: int) -> Tensor:
        """Empty until the pickle has been read."""
        nonlocal room
        if key not in storages:
            room -= int(count) * dtype.itemsize
            if room < 0:
                raise ValueError("it is shorter than its tensors")
            storages[key] = torch.empty(count, dtype=dtype)
        return storages[key]

    try:
        with path.open("rb") as stream:
            if stream.peek(2)[:2] != b"PK":
                return _unzipped(stream, storage, storages)
            with zipfile.ZipFile(stream) as archive:
                # An archive that was packed anew may be compressed.
                room = min(sum(entry.file_size for entry in archive.infolist()), 20 * room, MAX_BYTES)
                return _zipped(archive, storage, storages)
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"not a whole, valid checkpoint ({gist(error)})") from None


def _zipped(archive: zipfile.ZipFile, storage: Callable[..., Tensor], storages: dict[str, Tensor]) -> Any:
    names = archive.namelist()
    folder = next((name[:-8] for name in names if name.endswith("/data.pkl")), None)
    if folder is None or f"{folder}constants.pkl" in names:
        what = "a TorchScript program, which is code" if folder else "a zip archive"
        raise InputError(f"is {what}; give the checkpoint that it was made from, or an ONNX file")
    with archive.open(f"{folder}data.pkl") as entry:
        tree = _Unpickler(io.BytesIO(entry.read(_MAX_PICKLE)), storage).load()
    for key, values in storages.items():
        with archive.open(f"{folder}data/{key}") as entry:
            _fill(values, entry)
    return tree


def _unzipped(stream: IO[bytes], storage: Callable[..., Tensor], storages: dict[str, Tensor]) -> Any:
    """Five pickles: a mark, a version, the machine, the content, and the order of the data that follows."""
    pickles = io.BytesIO(stream.read(_MAX_PICKLE))
    if _Unpickler(pickles, storage).load() != torch.serialization.MAGIC_NUMBER:
        raise InputError("is a pickle that torch did not write")
    _, _, tree, keys = (_Unpickler(pickles, storage).load() for _ in range(4))
    stream.seek(pickles.tell())
    for key in keys:
        stream.read(8)
        _fill(storages.pop(key), stream)
    if storages:
        raise ValueError("a tensor has no data")
    return tree


def _fill(values: Tensor, stream: Any) -> None:
    if values.numel() and stream.readinto(values.view(torch.uint8).numpy()) != values.nbytes:
        raise ValueError("it is shorter than its tensors")
