import json

import label_writers as write
import pytest
from label_writers import NAMES, expected, put, random_set, written

from edgewright.runtime import InputError
from edgewright.verify.datasets.result_files import is_results, read_results
from edgewright.verify.datasets.sources import open_dataset

PICTURES = random_set(0, 8)
LAYOUTS = {
    "xywh": lambda w, h, x, y, r, b: (0.9, x, y, r - x, b - y),
    "xyxy": lambda w, h, x, y, r, b: (0.9, x, y, r, b),
    "cxcywh": lambda w, h, x, y, r, b: (0.9, (x + r) / 2 / w, (y + b) / 2 / h, (r - x) / w, (b - y) / h),
    "yolo": lambda w, h, x, y, r, b: ((x + r) / 2 / w, (y + b) / 2 / h, (r - x) / w, (b - y) / h, 0.9),
}


def read(path, dataset, **options):
    assert is_results(path)
    return {
        item.path.stem: sorted((dataset.names[n], *box) for n, box in zip(found.labels, found.xyxy.round(2).tolist()))
        for item, found in zip(dataset.items, read_results(path, dataset, **options))
    }


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_text_rows_is_worked_out(tmp_path, layout, numbered):
    dataset = open_dataset(written(tmp_path / "set", write.yolo, PICTURES))
    for name, (w, h, own) in PICTURES.items():
        rows = [(NAMES.index(n) if numbered else n, *LAYOUTS[layout](w, h, *box)) for n, *box in own]
        put(tmp_path / f"found/{name}.txt", "\n".join(" ".join(map(str, row)) for row in rows))
    assert read(tmp_path / "found", dataset) == expected(PICTURES)


def test_what_is_unclear_is_not_guessed(tmp_path):
    dataset = open_dataset(written(tmp_path / "set", write.voc, {"a": (100, 100, [("cat", 1, 1, 9, 9)])}))
    put(tmp_path / "found/a.txt", "1 0.9 10 10 30 30")
    with pytest.raises(InputError, match="give --boxes xywh or xyxy"):
        read(tmp_path / "found", dataset)
    with pytest.raises(InputError, match="--names"):
        read(tmp_path / "found", dataset, boxes="xywh")
    assert read(tmp_path / "found", dataset, boxes="xywh", names=["dog", "Cat"]) == {"a": [("cat", 10, 10, 40, 40)]}


@pytest.mark.parametrize("writer", [write.voc, write.yolo, write.open_images])
@pytest.mark.parametrize("pictures", [True, False])
def test_files_with_their_own_lists_are_matched_by_name(tmp_path, writer, pictures):
    (tmp_path / "set").mkdir()
    written(tmp_path / "set", writer, PICTURES) if pictures else writer(tmp_path / "set", PICTURES)
    if writer is write.yolo and not pictures:
        (tmp_path / "set/data.yaml").write_text(f"names: {NAMES}", encoding="utf-8")
    dataset = open_dataset(tmp_path / "set", pictures=False)
    write.coco(tmp_path / "found", dict(reversed(PICTURES.items())))
    data = json.loads((tmp_path / "found/labels.json").read_text())
    data["annotations"] = [{**box, "score": 0.5} for box in data["annotations"]]
    put(tmp_path / "found/labels.json", json.dumps(data))
    rows = [
        f"{name},{n},0.5,{x / w},{r / w},{y / h},{b / h}\n"
        for name, (w, h, own) in PICTURES.items()
        for n, x, y, r, b in own
    ]
    put(tmp_path / "found/boxes.csv", "ImageID,LabelName,Score,XMin,XMax,YMin,YMax\n" + "".join(rows))
    for name in ("labels.json", "boxes.csv"):
        for item, found in zip(dataset.items, read_results(tmp_path / "found" / name, dataset)):
            assert found.labels.tolist() == item.truth.labels.tolist()
            assert found.xyxy == pytest.approx(item.truth.xyxy, abs=1e-4)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"image_id": 99}, "image_id 99"),
        ({"category_id": 2}, "category_id 2"),
        ({"score": float("nan")}, "not a number"),
        ({"bbox": [1, 1, -5, 5]}, "negative size"),
        ({"bbox": None}, "malformed"),
    ],
)
def test_broken_results_are_named(tmp_path, edit, message):
    dataset = open_dataset(written(tmp_path / "set", write.coco, PICTURES))
    put(tmp_path / "r.json", json.dumps([{"image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5], "score": 1, **edit}]))
    with pytest.raises(InputError, match=f"r.json: .*{message}"):
        read_results(tmp_path / "r.json", dataset)
