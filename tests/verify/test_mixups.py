"""Folders in which the wrong labels, names or pictures lie within reach."""

import json
import shutil
import unicodedata

import label_writers as write
import pytest
from label_writers import boxes_of, put, written

from edgewright.runtime import InputError
from edgewright.verify.datasets.classes import relabel
from edgewright.verify.datasets.result_files import read_results
from edgewright.verify.datasets.sources import open_dataset, splits
from edgewright.verify.datasets.survey import survey

ROW, CAT = "0 .5 .5 .2 .2", [("cat", 40, 40, 60, 60)]


def draw(folder, names):
    write.draw(folder, dict.fromkeys(names, (100, 100, [])))


def yolo(folder, row=ROW, under=""):
    draw(folder / "images" / under, "a")
    put(folder / "labels" / under / "a.txt", row)


def coco(path, names, **extra):
    images = [{"id": name, "file_name": f"{name}.jpg"} for name in names]
    boxes = [{"image_id": name, "category_id": 1, "bbox": [40, 40, 20, 20], **extra} for name in names]
    put(path, json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}))


def results(folder, *classes):
    boxes = [{"image_id": "a", "category_id": n, "bbox": [1, 1, 5, 5], "score": 1} for n in classes]
    put(folder / "r.json", json.dumps(boxes))
    return folder / "r.json"


def test_a_stale_path_leads_to_a_neighbour_only_as_a_last_resort(tmp_path):
    yolo(tmp_path / "set", "0 .2 .2 .2 .2", "val")
    yolo(tmp_path / "v2", ROW, "val")
    put(tmp_path / "v2/data.yaml", "path: /nowhere/set\nval: images/val\nnames: [cat]")
    assert boxes_of(open_dataset(tmp_path / "v2")) == {"a": CAT}
    shutil.rmtree(tmp_path / "v2/images")
    assert "outside its folder" in open_dataset(tmp_path / "v2").notes[-1]


@pytest.mark.parametrize("folders", ["train eval", "train dev", "trainset valset", "train holdout", "train2017 rest"])
def test_training_pictures_are_never_merged_in(tmp_path, folders):
    for folder, name in zip(folders.split(), "ab"):
        written(tmp_path / folder, write.voc, {name: (100, 100, CAT)})
    assert boxes_of(open_dataset(tmp_path)) == {"b": CAT}


def test_merged_folders_are_noted(tmp_path):
    for name in "ab":
        written(tmp_path / name, write.voc, {name: (100, 100, CAT)})
    assert "2 folders are read as one set" in open_dataset(tmp_path).notes[0]


def test_predictions_do_not_join_the_labels(tmp_path):
    yolo(tmp_path)
    put(tmp_path / "runs/predict/labels/a.txt", f"{ROW} .3")
    with pytest.raises(InputError, match="label the same picture"):
        open_dataset(tmp_path)
    assert len(open_dataset(tmp_path / "labels")) == 1


def test_keypoints_are_no_polygon_in_a_splits_own_folder(tmp_path):
    yolo(tmp_path / "valid", f"{ROW} .45 .45 .55 .55")
    put(tmp_path / "data.yaml", "val: valid/images\nkpt_shape: [2, 2]\nnames: [cat]")
    assert boxes_of(open_dataset(tmp_path / "valid")) == {"a": CAT}


def test_of_several_lists_of_names_the_data_file_chooses(tmp_path):
    yolo(tmp_path)
    for name, text in {"test.txt": "images/a.jpg", "coco.names": "person", "obj.names": "cat"}.items():
        put(tmp_path / name, text)
    with pytest.raises(InputError, match="list different classes"):
        open_dataset(tmp_path / "test.txt")
    put(tmp_path / "obj.data", "names = data/obj.names")
    assert boxes_of(open_dataset(tmp_path / "test.txt")) == {"a": CAT}


def test_a_missing_picture_is_not_taken_from_another_split(tmp_path):
    draw(tmp_path / "train", "ab")
    coco(tmp_path / "annotations/val.json", "ab")
    assert len(open_dataset(tmp_path)) == 2
    draw(tmp_path / "val", "a")
    with pytest.raises(InputError, match=r"b\.jpg is not under"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(("given", "folder"), [(".", "background"), ("labels", "pos"), ("labels/pos", "pos")])
def test_pictures_that_are_left_out_are_counted(tmp_path, given, folder):
    yolo(tmp_path, under="pos")
    draw(tmp_path / "images" / folder, "bc")
    assert "left out: 2" in " ".join(open_dataset(tmp_path / given).notes)


def test_frames_that_no_track_crosses_are_empty(tmp_path):
    draw(tmp_path / "images", ["frame_000000", "frame_000001"])
    box = '<box frame="1" xtl="40" ytl="40" xbr="60" ybr="60"/>'
    put(tmp_path / "a.xml", f'<annotations><track label="cat">{box}</track></annotations>')
    assert boxes_of(open_dataset(tmp_path)) == {"frame_000000": [], "frame_000001": CAT}


def test_fractions_are_not_read_as_pixels(tmp_path):
    yolo(tmp_path, "cat .5 .5 .2 .2")
    with pytest.raises(InputError, match="are fractions"):
        open_dataset(tmp_path)


def test_coco_splits_survive_scores_and_a_yaml_without_labels(tmp_path):
    for split, extra in (("train", {}), ("val", {"score": 1})):
        draw(tmp_path / split, [split])
        coco(tmp_path / f"{split}.json", [split], **extra)
    coco(tmp_path / "train_found.json", "x", score=1)
    put(tmp_path / "data.yaml", "train: train\nval: val\nnames: [cat]")
    assert [boxes_of(open_dataset(tmp_path, split)) for split in splits(tmp_path)] == [{"train": CAT}, {"val": CAT}]


def test_a_survey_goes_past_an_empty_split(tmp_path):
    yolo(tmp_path / "val")
    (tmp_path / "test").mkdir()
    put(tmp_path / "data.yaml", "val: val/images\ntest: test\nnames: [cat]")
    found = survey(tmp_path)
    (problem,) = found.problems.values()
    assert found.splits[0].boxes == 1 and "its test split lists no pictures" in problem.examples[0]


def test_results_without_class_0_need_names(tmp_path):
    yolo(tmp_path / "set")
    put(tmp_path / "set/classes.txt", "cat\ndog\nbird")
    dataset, file = open_dataset(tmp_path / "set"), results(tmp_path, 1, 2)
    with pytest.raises(InputError, match="from 0 or from 1"):
        read_results(file, dataset)
    assert read_results(file, dataset, names=["none", *dataset.names])[0].labels.tolist() == [0, 1]


def test_results_for_a_repeated_name_are_refused(tmp_path):
    for folder in ("s1", "s2"):
        yolo(tmp_path / "set", under=folder)
    with pytest.raises(InputError, match="more than once"):
        read_results(results(tmp_path, 0), open_dataset(tmp_path / "set"))


def test_results_take_names_only_from_their_own_folder(tmp_path):
    yolo(tmp_path / "set")
    put(tmp_path / "set/classes.txt", "cat\ndog")
    put(tmp_path / "out/pred/a.txt", "0 .9 .5 .5 .2 .2")
    for folder, label in (("out", 0), ("out/pred", 1)):
        put(tmp_path / folder / "classes.txt", "dog\ncat")
        assert read_results(tmp_path / "out/pred", open_dataset(tmp_path / "set"), "cxcywh")[0].labels == [label]


def test_an_export_that_is_still_packed(tmp_path):
    (tmp_path / "export.zip").write_bytes(b"PK")
    for path in (tmp_path, tmp_path / "export.zip"):
        with pytest.raises(InputError, match=r"export\.zip: an archive; unpack it"):
            open_dataset(path)


def test_one_picture_whose_accents_two_files_encode_differently(tmp_path):
    pictures = write.random_set(0)
    boxes = write.written(tmp_path, write.open_images, pictures) / "boxes.csv"
    boxes.write_text(unicodedata.normalize("NFD", boxes.read_text("utf-8")), "utf-8")
    dataset = open_dataset(tmp_path)
    assert len(dataset) == len(pictures) and write.boxes_of(dataset) == write.expected(pictures)


def test_a_model_of_one_class_is_scored_on_a_set_of_many(shared):
    dataset = relabel(open_dataset(shared / "data/coco/val", pictures=False), ["person"], ["person"])
    assert dataset.names == ("person",) and "only person is scored" in dataset.notes[-1]
    with pytest.raises(InputError, match="not among the model's"):
        relabel(open_dataset(shared / "data/bccd", pictures=False), ["person"], ["person"])
