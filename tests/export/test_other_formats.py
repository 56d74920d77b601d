"""Files that edgewright does not read are named for what they are, whatever they are called."""

import io
import re
import zipfile

import numpy as np
import pytest
import toys
from click.testing import CliRunner

from edgewright.cli import command
from edgewright.export import DECODED, Overrides, describe
from edgewright.export.importers.other_formats import refuse_other_formats
from edgewright.export.importers.source import Source
from edgewright.runtime.errors import InputError, require
from edgewright.runtime.spec import Input, Spec


def field(number, *parts):
    """A protobuf field that holds text or a message."""

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)

    content = b"".join(parts)
    return varint(number * 8 + 2) + varint(len(content)) + content


def archive(*names):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as file:
        for name in names:
            file.writestr(name, "{}")
    return stream.getvalue()


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 6534387\n"
IR = b'<?xml version="1.0"?>\r\n<net name="Model0" version="11">\r\n\t<layers>\r\n\t\t<layer id="0"/>'
WEIGHTS = bytes(20_000)
FROZEN = field(1, field(1, b"input/image"), field(2, b"Placeholder"))
CAFFE_LAYER = field(100, field(1, b"conv1"), field(2, b"Convolution"), field(7, WEIGHTS))
FILES = {
    "lfs.pt": (POINTER, "Git LFS pointer.*git lfs pull"),
    "ir.xml": (IR, "OpenVINO IR.*edgewright verify"),
    "model.tflite": (b"\x1c\0\0\0TFL3" + WEIGHTS, "LiteRT.*that it was made from"),
    "named.caffemodel": (field(1, b"MobileNet-SSD") + CAFFE_LAYER, "Caffe model.*ONNX"),
    "unnamed.caffemodel": (CAFFE_LAYER, "Caffe model.*ONNX"),
    "old.caffemodel": (field(2, field(2, b"data"), field(3, b"conv1"), field(4, b"conv1"), b"\x28\x04"), "Caffe model"),
    "deploy.prototxt": (b'name: "Net"\ninput: "data"\n\nlayer {\n  name: "conv1"\n', "Caffe model.*ONNX"),
    "frozen.pb": (FROZEN, "TensorFlow.*tf2onnx"),
    "graph.pbtxt": (b'node {\n  name: "input"\n  op: "Placeholder"\n}', "TensorFlow.*tf2onnx"),
    "saved_model.pb": (b"\x08\x01" + field(2, field(1, WEIGHTS), field(2, FROZEN)), "TensorFlow.*tf2onnx"),
    "model.h5": (b"\x89HDF\r\n\x1a\n" + WEIGHTS, "Keras.*tf2onnx"),
    "model.keras": (archive("config.json", "model.weights.h5"), "Keras.*tf2onnx"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_known_by_its_content_under_any_name(name, tmp_path):
    content, message = FILES[name]
    for path in (tmp_path / name, tmp_path / "renamed.onnx", tmp_path / "renamed.pt"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"{re.escape(str(path))}: (?!damaged).*{message}"):
            Source(path, Overrides(), [])


def test_each_command_that_takes_a_model_says_so(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(POINTER)
    for words in (["convert", str(path), "-o", str(tmp_path / "bundle")], ["inspect", str(path)]):
        done = CliRunner().invoke(command, words)
        assert done.exit_code == 2 and "git lfs pull" in " ".join(done.output.split())
    with pytest.raises(InputError, match="Git LFS pointer"):
        describe(path, Spec(Input(64, 64), DECODED, ("a",), 0.5), tmp_path / "described.onnx")


def test_a_folder_is_refused_only_if_it_holds_no_checkpoint(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes(POINTER)
    with pytest.raises(InputError, match=r"model\.safetensors: a Git LFS pointer"):
        Source(tmp_path, Overrides(), [])
    (tmp_path / "pytorch_model.bin").write_bytes(archive("archive/data.pkl"))
    assert refuse_other_formats(tmp_path) is None


def test_a_file_that_is_not_what_its_name_says_is_called_damaged_unless_it_is_a_model(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(b"\xb5" + np.random.default_rng(0).bytes(5000))
    with pytest.raises(InputError, match="damaged or encrypted, but by its name a LiteRT"):
        Source(path, Overrides(), [])
    path.write_bytes(toys.yolox(toys.Toy(), 3).to_bytes())
    assert Source(path, Overrides(), []).family == "yolox"


def test_random_bytes_are_of_no_format(tmp_path):
    random = np.random.default_rng(0)
    for first in range(256):
        (tmp_path / f"{first}.weights").write_bytes(bytes([first]) + random.bytes(4096))
        assert refuse_other_formats(tmp_path / f"{first}.weights") is None


def test_no_model_that_edgewright_reads_is_refused(shared):
    suffixes = (".onnx", ".pt", ".cfg", ".weights")
    paths = [path for path in (shared / "models").rglob("*") if path.suffix in suffixes]
    assert paths and all(refuse_other_formats(path) is None for path in paths)


def test_an_ir_is_known_by_its_graph_its_weights_or_its_folder(tmp_path):
    openvino = require("openvino", "openvino")
    model = toys.save(toys.yolox(toys.Toy(), 3), tmp_path / "model.onnx")
    openvino.save_model(openvino.Core().read_model(model), tmp_path / "ir/model.xml")
    for name in ("ir/model.xml", "ir/model.bin", "ir"):
        with pytest.raises(InputError, match="OpenVINO IR"):
            Source(tmp_path / name, Overrides(), [])
