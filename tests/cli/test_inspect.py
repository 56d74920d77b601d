import json
import shutil
from pathlib import Path

import cv2
import label_writers as write
import numpy as np
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

from edgewright.cli import command
from edgewright.runtime.io.pictures import read_picture


def inspect(*arguments):
    """The JSON and the text."""
    results = [CliRunner().invoke(command, ["inspect", *map(str, arguments), *form]) for form in (["--json"], [])]
    assert [result.exit_code for result in results] == [0, 0], results[0].output
    return json.loads(results[0].stdout), results[1].stdout


def test_a_dataset_shows_its_skew_faults_and_leaks(tmp_path):
    cat = ("cat", 0, 0, 10, 10)
    boxes = [cat, cat, ("cat", 50, 50, 260, 190), ("Cat", 0, 0, 40, 40), ("cat", 5, 5, 5, 9)]
    write.written(tmp_path / "train", write.voc, {"a": (200, 200, boxes), "b": (50, 50, []), "c": (50, 50, [])})
    write.written(tmp_path / "val", write.voc, {"d": (100, 100, [cat]), "e": (50, 50, []), "f": (50, 50, [])})
    smaller = cv2.resize(read_picture(tmp_path / "train/images/a.jpg"), (100, 100), interpolation=cv2.INTER_AREA)
    cv2.imwrite(str(tmp_path / "val/images/d.jpg"), smaller)
    (tmp_path / "train/images/b.jpg").unlink()
    (tmp_path / "val/images/e.jpg").write_bytes(b"")
    (tmp_path / "val/Annotations/f.xml").write_text("<annotation><obj")
    facts, text = inspect(tmp_path)
    train = facts["splits"][0]
    assert (train["name"], train["empty"], train["classes"], train["skew"]) == ("train", 2, {"cat": 3, "Cat": 1}, 3)
    assert train["sizes"] == {"small": 2, "medium": 1, "large": 1}
    problems = facts["problems"]
    for kind, place in {
        "leak between": "d.jpg (val) is",
        "broken labels": "f.xml",
        "missing pictures": "b.jpg",
        "cannot be used": "e.jpg",
        "outside": "a.jpg",
        "twice": "a.jpg",
        "no size": "a",
        "spelling": "cat and Cat",
        "split lacks": "Cat has no box in val",
    }.items():
        (problem,) = (problems[name] for name in problems if kind in name)
        assert problem["count"] == 1 and place in problem["examples"][0] and kind in text
    assert not any("leak" in kind for kind in inspect(tmp_path, "--quick")[0]["problems"])


def test_names_stay_text_on_a_terminal(tmp_path):
    write.written(tmp_path, write.labelme, {"a": (50, 50, [("[/b]:cat:\x1b[2J", 0, 0, 10, 10)])})
    assert "[/b]:cat:\\x1b[2J" in inspect(tmp_path)[1]
    found = tmp_path / "found.json"
    found.write_text(
        json.dumps([{"image_id": "a", "category_id": "[/b]:cat:\x1b[2J", "bbox": [0, 0, 9, 9], "score": 1}])
    )
    scored = CliRunner().invoke(command, ["eval", str(found), "--data", str(tmp_path), "--by-class"])
    assert "[/b]:cat:\\x1b[2J" in scored.stdout


def test_a_detector(shared):
    facts, text = inspect(shared / "models/yolox_nano.onnx")
    assert facts["inputs"] == [{"name": "images", "type": "float32", "shape": [1, 3, 416, 416]}]
    # YOLOX publishes 0.91 M parameters and 1.08 GFLOPs, both with the norms that export folds away.
    assert 0.89e6 < facts["parameters"] < 0.92e6 and 1.0e9 < 2 * facts["multiply_adds"] < 1.08e9
    assert (facts["family"], len(facts["classes"]), facts["targets"]["cpu"]) == ("yolox", 80, None)
    assert "Conv" in text


def test_a_model_that_is_no_detector_is_still_described(tmp_path):
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", *s])
        for n, s in (("x", [1, 10, 10]), ("y", [4, 8, 8]))
    )
    weight = numpy_helper.from_array(np.ones((4, 1, 3, 3), np.float32), "w")
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    (tmp_path / "m.onnx").write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString()
    )
    facts, text = inspect(tmp_path / "m.onnx")
    assert (facts["parameters"], facts["multiply_adds"], facts["operators"]) == (36, 36 * 64, {"Conv": 1})
    assert all(facts["targets"].values()) and "not a detector" in text and "[batch, 1, 10, 10]" in text
    (tmp_path / "m.onnx").write_text("not a model")
    result = CliRunner().invoke(command, ["inspect", str(tmp_path / "m.onnx")])
    assert result.exit_code == 2 and "m.onnx" in result.output


def test_a_bundle_shows_the_verdicts_of_every_device(tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parents[1] / "runtime/format1", tmp_path / "bundle"))
    result = {"name": "cpu", "precision": "int8", "engine": "openvino", "input": "8x8", "graphs": [], "identity": "old"}
    write.put(folder / "verdicts/far.json", json.dumps({"results": [{**result, "device": "Far", "verdict": "fail"}]}))
    facts, text = inspect(folder)
    assert all((folder / graph).is_file() for variant in facts["variants"] for graph in variant["graphs"])
    assert "Far" in [verdict["device"] for verdict in facts["verdicts"]] and "fail, not selected" in text


def test_a_split_without_labels_is_told_of_and_checked_for_leaks(tmp_path):
    write.written(tmp_path / "train", write.voc, {"a": (50, 50, [("cat", 0, 0, 10, 10)])})
    shutil.copytree(tmp_path / "train/images", tmp_path / "val")
    facts, text = inspect(tmp_path)
    assert [(split["name"], split["pictures"]) for split in facts["splits"]] == [("train", 1), ("val", 1)]
    assert list(facts["problems"]) == ["splits without labels", "pictures that leak between splits"]
    assert "val: 1 pictures" in text


def test_pictures_in_a_folder_beside_the_labels_that_is_named_for_their_split(tmp_path):
    write.written(tmp_path / "ann", write.coco, {"a": (50, 50, [(write.NAMES[0], 0, 0, 10, 10)])})
    (labels,) = (tmp_path / "ann").rglob("*.json")
    labels = labels.rename(tmp_path / "ann/val.json")
    (tmp_path / "ann/images").rename(tmp_path / "train2017")
    assert list(inspect(labels)[0]["problems"]) == ["missing pictures"]
    (tmp_path / "train2017").rename(tmp_path / "val2017")
    for subject in (labels, labels.parent):
        facts, _ = inspect(subject)
        assert not facts["problems"] and "val2017" in facts["notes"][0]
