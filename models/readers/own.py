"""What `edgewright train` writes."""

from __future__ import annotations

import json

from edgewright.models.checkpoint import FORMAT, KEY, STATE, Checkpoint
from edgewright.models.readers.common.file import File
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Spec


def read(file: File) -> Checkpoint | None:
    if KEY not in file.metadata:
        return None
    facts = json.loads(file.metadata[KEY])
    tensors = dict(file.tree)
    if facts["format"] not in range(1, FORMAT + 1):
        raise InputError(f"format {facts['format']} is newer than this edgewright reads; upgrade it")
    state = {name[len(STATE) :]: tensors.pop(name) for name in list(tensors) if name.startswith(STATE)}
    spec = Spec.from_dict(facts["spec"])
    return Checkpoint(facts["arch"], spec, tensors, facts["run"], state, facts.get("config", {}))
