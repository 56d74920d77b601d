"""Small pickles that would take all the time or memory there is."""

import zipfile

import pytest
import torch

from edgewright.models.readers.common.file import File
from edgewright.runtime import InputError

STORAGE = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nK\0tQ"


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (b"}K\1" + b"2\x86" * 64 + b"Ns", "a tuple holds more"),
        (b"}K\1" + b"\x85" * 10**6 + b"Ns", "a tuple holds more"),
        (b"cargparse\nNamespace\nq\0(" + b"N" * 10**4 + b"tq\1" + b"h\0h\1R" * 2000, "it copies more"),
        (b"\x96" + (2**36).to_bytes(8, "little"), "not a whole"),
        (STORAGE + b"NNs", "it changes a tensor"),
        (STORAGE + b"(NNNNtb", "it changes a tensor"),
        (STORAGE.replace(b"V0\n", b"]"), "a storage has no name"),
    ],
    ids=["wide key", "deep key", "copies", "bytearray", "fill", "resize", "name"],
)
def test_a_pickle_cannot_multiply_its_work(tmp_path, program, cause):
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"\x80\2" + program + b".")
    with pytest.raises(InputError, match=cause):
        assert File(tmp_path / "a.pt").weights


def test_one_tensor_under_many_names_is_not_copied_for_each(tmp_path):
    torch.save(dict.fromkeys(map(str, range(2000)), torch.zeros(10**5).half()), tmp_path / "a.pt")
    with pytest.raises(InputError, match="far larger than the file"):
        assert File(tmp_path / "a.pt").weights


def test_a_submodule_that_is_none_of_the_kind_is_named(tmp_path):
    model = torch.nn.Sequential(torch.nn.ReLU())
    del model[0]._buffers
    torch.save(model, tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"0\. is no module"):
        assert File(tmp_path / "a.pt").weights


def test_a_real_checkpoint_is_well_within_the_limits(shared):
    assert sum(x.numel() for x in File(shared / "models/yolov5n.pt").weights.values()) > 1_800_000
