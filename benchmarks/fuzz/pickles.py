"""What `torch.save` writes: whole files of both formats, and the pickle inside a zip, whose checksum is put right."""

import argparse
import inspect
import io
import pickle
import zipfile
from contextlib import suppress

import atheris
import torch
from harness import WORK, fuzz

from edgewright.models.loading import load_checkpoint
from edgewright.models.readers.common import file, pickle_limits, pickles
from edgewright.runtime.errors import InputError

for module in (file, pickle_limits, pickles, pickle):
    for owner in (module, *(x for x in vars(module).values() if isinstance(x, type))):
        for function in vars(owner).values():
            function = getattr(function, "func", function)
            if inspect.isfunction(function) and function.__code__.co_filename == module.__file__:
                atheris.instrument_func(function)


def read(data):
    path = WORK / "model.pt"
    path.write_bytes(data)
    # No such small network is a detector, so all that is asked of the readers is a refusal.
    with suppress(InputError):
        load_checkpoint(path)
    assert all(isinstance(value, torch.Tensor) for value in file.File(path).weights.values())


def saved(content, zipped):
    stream = io.BytesIO()
    torch.save(content, stream, _use_new_zipfile_serialization=zipped)
    return stream.getvalue()


def inside(whole):
    archive = zipfile.ZipFile(io.BytesIO(whole))
    entries = {name: archive.read(name) for name in archive.namelist()}

    def attempt(data):
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as rewritten:
            for name, content in (entries | {"archive/data.pkl": data}).items():
                rewritten.writestr(name, content)
        read(stream.getvalue())

    return entries["archive/data.pkl"], attempt


model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1))
state = {"state_dict": model.state_dict(), "options": argparse.Namespace(names=["a"], size=(1, 2.0))}
cases = [inside(saved(content, True)) for content in ({"model": model.half()}, state)]
fuzz([*cases, (saved(state, False), read), (saved(state, True), read)], text=False)
