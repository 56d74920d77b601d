import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgewright.runtime import InputError
from edgewright.verify.datasets.classes import relabel
from edgewright.verify.datasets.sources import open_dataset


@pytest.fixture
def write(tmp_path):
    """Writes a set of one picture, after an edit to its annotations."""

    def make(edit=lambda data: None, encoding="utf-8"):
        data = {
            "images": [{"id": 3, "file_name": "é 1.jpg", "width": 80, "height": 40}],
            "annotations": [
                {"image_id": 3, "category_id": 9, "bbox": [30, 5, 20, 20]},
                {"image_id": 3, "category_id": 2, "bbox": [10, 5, 14, 10]},
                {"image_id": 3, "category_id": 2, "bbox": [0, 0, 9, 9]},
            ],
            "categories": [{"id": 9, "name": "Hot_Dog"}, {"id": 2, "name": "cat"}, {"id": 4, "name": "unused"}],
        }
        edit(data)
        (tmp_path / "val2017").mkdir(exist_ok=True)
        (tmp_path / "annotations").mkdir(exist_ok=True)
        cv2.imencode(".jpg", np.zeros((40, 80, 3), np.uint8))[1].tofile(tmp_path / "val2017/é 1.jpg")
        (tmp_path / "annotations/val.json").write_text(json.dumps(data, ensure_ascii=False), encoding=encoding)
        return tmp_path

    return make


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["é 1.jpg", "C:\\data\\val2017\\É 1.JPG", "/home/someone/é 1.jpg"])
def test_pictures_and_classes_are_found_by_name(write, name, encoding):
    folder = write(lambda data: data["images"][0].update(file_name=name, id="3"), encoding)
    (picture,) = relabel(open_dataset(folder), *[("hot dog", "dog", "CAT")] * 2)
    assert picture.frame.shape == (40, 80, 3)
    assert picture.truth.labels.tolist() == [0, 2, 2]
    assert picture.truth.xyxy[0].tolist() == [30, 5, 50, 25]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data["images"][0].update(file_name="gone.jpg"), "gone.jpg is not under"),
        (lambda data: data["images"][0].update(width=40, height=80), "EXIF"),
        (lambda data: data["images"].append(data["images"][0]), "same id"),
        (lambda data: data["annotations"][0].update(category_id=1), "category_id 1"),
        (lambda data: data["annotations"][0].update(bbox=[5, 5, -1, 2]), "bbox"),
        (lambda data: data["annotations"][0].pop("bbox"), "no 'bbox'"),
        (lambda data: data["annotations"].clear(), "no labelled objects"),
        (lambda data: data["categories"][1].update(name="lynx"), "lynx are not among"),
    ],
)
def test_faults_are_named(write, edit, message):
    with pytest.raises(InputError, match=message):
        list(relabel(open_dataset(write(edit)), *[("hot dog", "cat")] * 2))


def test_broken_annotations_do_not_pass_for_an_unlabelled_folder(write):
    folder = write()
    (folder / "annotations/val.json").write_text('{"images": [')
    with pytest.raises(InputError, match="not valid JSON"):
        open_dataset(folder)


def test_a_crop_moves_labels_and_ignores_what_it_cuts_most_of(write):
    (picture,) = replace(open_dataset(write()), aspect=(1, 1))
    assert picture.frame.shape == (40, 40, 3)
    assert picture.truth.xyxy.tolist() == [[10, 5, 30, 25], [0, 5, 4, 15]]
    assert picture.truth.crowd.tolist() == [False, True]


def test_roboflows_parent_category_is_no_class(shared):
    path = shared / "data/formats/roboflow_coco/test/_annotations.coco.json"
    listed = [category["name"] for category in json.loads(path.read_text())["categories"]]
    assert list(open_dataset(path, pictures=False).names) == listed[1:]


def test_a_video_is_sampled_in_blocks_of_time(shared):
    dataset = open_dataset(shared / "data/videos/car-detection.mp4")
    assert len(list(dataset.frames())) == len(dataset) == 189
    assert len({item.group for item in dataset.items}) == 16
