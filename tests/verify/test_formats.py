import json
import pickle
import re
import shutil

import label_writers as write
import numpy as np
import pytest
from label_writers import NAMES, boxes_of, expected, put, random_set, written

from edgewright.runtime import InputError
from edgewright.verify.datasets import dataset as in_memory
from edgewright.verify.datasets.classes import relabel
from edgewright.verify.datasets.sources import open_dataset, splits

ONE = {"a": (100, 50, [])}


def count(dataset):
    return sum(len(item.truth.labels) for item in dataset.items)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("writer", write.WRITERS)
def test_the_same_boxes_read_alike_in_every_format(tmp_path, writer, seed):
    pictures = random_set(seed)
    dataset = open_dataset(written(tmp_path, writer, pictures))
    assert boxes_of(dataset) == expected(pictures)
    assert {p.item.path.stem: p.frame.shape[1::-1] for p in dataset} == {n: p[:2] for n, p in pictures.items()}


@pytest.mark.parametrize("writer", write.WRITERS)
def test_files_as_windows_saves_them_read_alike(tmp_path, writer, monkeypatch):
    pictures = random_set(3)
    for path in written(tmp_path, writer, pictures).rglob("*.*"):
        if path.suffix != ".jpg":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
    monkeypatch.chdir(tmp_path)
    assert boxes_of(open_dataset(".")) == expected(pictures)


@pytest.mark.parametrize("writer", write.WRITERS)
def test_damage_anywhere_gives_a_message_or_a_dataset(tmp_path, writer):
    random = np.random.default_rng(0)
    files = sorted(path for path in written(tmp_path, writer, random_set(0, 3)).rglob("*.*") if path.suffix != ".jpg")
    refused = 0
    for path in random.choice(files, 60):
        good = path.read_bytes()
        tokens = re.split(rb"([\w.]+)", good)
        junk = [b"", b"nan", b"-1", b"1e999", b"[]", b"null", b"\xff", b"\0", b'"', b"9" * 30]
        tokens[random.integers(len(tokens))] = junk[random.integers(len(junk))]
        path.write_bytes(b"".join(tokens))
        try:
            assert all(np.isfinite(item.truth.xyxy).all() for item in open_dataset(tmp_path).items if item.truth)
        except InputError as error:
            refused += 1
            assert str(tmp_path) in str(error)
        path.write_bytes(good)
    assert refused


def test_real_exports_of_one_set_agree(shared):
    folder = shared / "data/formats/padilla/database/gts"
    reference = boxes_of(open_dataset(folder / "pascalvoc_format"))
    assert sum(map(len, reference.values())) == 273
    for path in folder.iterdir():
        found = boxes_of(open_dataset(path))
        assert len(found) == (5 if path.name.startswith("labelme") else 100)
        assert found == {name: reference[name] for name in found}, path


def test_published_sets_load_as_they_are(shared):
    bccd, aquarium, faces = (shared / "data" / name for name in ("bccd", "aquarium", "faces"))
    assert (splits(bccd), splits(aquarium), splits(faces)) == (
        ["train", "val", "test"],
        ["train", "val"],
        ["train", "test"],
    )
    parts = [open_dataset(bccd, split) for split in ("train", "Validation", "test")]
    assert [len(part) for part in parts] == [205, 87, 72]
    assert sum(map(count, parts)) == 4888 - 2
    assert "no size, which were dropped: 1" in parts[0].notes[0]
    train = open_dataset(aquarium, "train")
    rows = sum(len(path.read_text().splitlines()) for path in (aquarium / "train/labels").iterdir())
    assert (len(train), count(train), train.names[-1]) == (65, rows, "stingray")
    assert count(open_dataset(faces)) + count(open_dataset(faces, "train")) == 43
    assert relabel(open_dataset(faces), ["face"], ["face"]).names == ("face",)


def test_label_studios_real_exports(shared):
    upright = open_dataset(shared / "data/formats/label_studio/data.json", pictures=False)
    assert (len(upright), count(upright)) == (2, 4) and "annotated several times" in upright.notes[0]
    rotated = open_dataset(shared / "data/formats/label_studio/data_obb.json", pictures=False)
    # 113.7 by 62.5 pixels, turned 31.7 degrees to the left about its corner at (62.9, 611.0).
    assert rotated.items[0].truth.xyxy[0] == pytest.approx([62.9, 551.3, 192.5, 664.2], abs=0.1)


@pytest.mark.parametrize("writer", [write.coco, write.voc, write.labelme, write.dlib, write.loose_yolo])
def test_splits_share_their_classes_and_training_pictures_stay_out(tmp_path, writer):
    box = (1, 2, 30, 20)
    written(tmp_path / "train", writer, {"a": (100, 50, [("zebra", *box), ("hot dog", *box)])})
    written(tmp_path / "valid", writer, {"a": (60, 50, [("no", *box), ("zebra", *box)])})
    train, val = open_dataset(tmp_path, "train"), open_dataset(tmp_path)
    assert train.names == val.names and boxes_of(val) == {"a": [("no", *box), ("zebra", *box)]}
    assert "its val split is used" in val.notes[0] and next(iter(val)).frame.shape[1] == 60
    (picture,) = open_dataset(tmp_path, calibration=True)
    assert picture.truth is None and picture.frame.shape[1] == 100
    with pytest.raises(InputError, match="no split named 'test'; it has train, val"):
        open_dataset(tmp_path, "test")
    shutil.rmtree(tmp_path / "valid")
    assert "training pictures are used" in open_dataset(tmp_path).notes[0]


def test_folders_of_pictures_have_splits_only_if_plainly_so(tmp_path):
    for folder in ("train station", "park"):
        write.draw(tmp_path / folder, ONE)
    assert splits(tmp_path) == [] and len(open_dataset(tmp_path)) == 2
    (tmp_path / "park").rename(tmp_path / "test")
    assert [item.path.parent.name for item in open_dataset(tmp_path).items] == ["test"]


def test_darknets_lists_make_splits_without_a_data_file(tmp_path):
    pictures = random_set(0)
    (written(tmp_path, write.darknet, pictures) / "obj.data").unlink()
    lines = (tmp_path / "valid.txt").read_text(encoding="utf-8").splitlines()
    put(tmp_path / "train.txt", "\n".join(lines[:3]))
    put(tmp_path / "valid.txt", "\n".join(lines[3:]))
    assert list(boxes_of(open_dataset(tmp_path))) == list(pictures)[3:]


def test_roboflows_paths_do_not_lead_to_a_neighbouring_set(tmp_path):
    written(tmp_path / "valid", write.yolo_rows, random_set(0))
    written(tmp_path / "set/valid", write.yolo_rows, random_set(1))
    put(tmp_path / "set/data.yaml", f"val: ../valid/images\ntest: ../test/images\nnames: {NAMES}")
    assert splits(tmp_path / "set") == ["val"]
    assert boxes_of(open_dataset(tmp_path / "set")) == expected(random_set(1))


def test_linked_folders_are_followed_once(tmp_path):
    written(tmp_path / "set", write.voc, random_set(0))
    (tmp_path / "set/images").rename(tmp_path / "disk")
    (tmp_path / "set/JPEGImages").symlink_to(tmp_path / "disk")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert len(list(open_dataset(tmp_path / "set"))) == 5


@pytest.mark.parametrize(
    "row",
    ["1 .5 .5 .2 .4", "1.0\t0,5\t0,5\t0,2\t0,4", "1,0.5,0.5,0.2,0.4", "1 .5 .5 .2 .4 .93", "1 .4 .3 .6 .5 .5 .7"],
)
def test_yolo_rows_as_tools_write_them(tmp_path, row):
    put(written(tmp_path, write.yolo, ONE) / "labels/a.txt", row)
    assert boxes_of(open_dataset(tmp_path)) == {"a": [("hot dog", 40, 15, 60, 35)]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("4 .5 .5 .2 .4", "class 4 is not among the 4"),
        ("1 50 25 20 20", "50 is not a fraction"),
        ("1 .5 .5 .2", "has 4 values"),
        ("1 .5 .5 -.2 .4", "not a box"),
        ("cat .5 .5 .2 .4", "'cat' is not a number"),
    ],
)
def test_a_broken_yolo_row_is_named(tmp_path, row, message):
    put(written(tmp_path, write.yolo, ONE) / "labels/a.txt", f"0 .5 .5 .1 .1\n{row}")
    with pytest.raises(InputError, match=f"a.txt, line 2: .*{message}"):
        open_dataset(tmp_path)
    assert len(open_dataset(tmp_path, calibration=True)) == 1


@pytest.mark.parametrize("writer", [write.yolo, write.loose_yolo, write.voc, write.labelme])
def test_a_picture_without_a_label_file_is_empty(tmp_path, writer):
    pictures = random_set(0)
    (label,) = (path for path in written(tmp_path, writer, pictures).rglob("*.0.1.*") if path.suffix != ".jpg")
    label.unlink()
    dataset = open_dataset(tmp_path)
    assert boxes_of(dataset) == expected(pictures) and "without a label file" in dataset.notes[-1]


def test_every_exif_orientation_gives_the_same_boxes(shared, tmp_path):
    for path in (shared / "data/photos/exif").glob("*.jpg"):
        shutil.copy(path, tmp_path)
        put(tmp_path / f"{path.stem}.txt", "0 0.25 0.5 0.1 0.2")
    dataset = open_dataset(tmp_path)
    assert list(boxes_of(dataset).values()) == [[("class0", 360, 480, 540, 720)]] * 9
    assert "numbers are taken to be the model's" in relabel(dataset, NAMES, NAMES).notes[-1]


def test_ilsvrc(tmp_path):
    write.draw(tmp_path / "Data/DET/val", {"v_1": (100, 50, []), "v_2": (100, 50, [])})
    box = "<bndbox><xmin>1</xmin><xmax>9</xmax><ymin>2</ymin><ymax>8</ymax></bndbox><difficult>1</difficult>"
    text = f"<annotation><filename>v_1</filename><object><name>n02084071</name>{box}</object></annotation>"
    put(tmp_path / "Annotations/DET/val/v_1.xml", text)
    put(tmp_path / "ImageSets/DET/val.txt", "v_1 1\nv_2 2\n")
    put(tmp_path / "map_det.txt", "n02084071 58 dog\n")
    dataset = open_dataset(tmp_path)
    assert boxes_of(dataset) == {"v_1": [("dog", 1, 2, 9, 8)], "v_2": []}
    assert [(t.difficult[0], t.crowd[0]) for _, _, t in dataset if len(t.labels)] == [(True, False)]


def test_cvats_subsets_shapes_and_tracks(tmp_path):
    shapes = """<box label="a" xtl="10" ytl="20" xbr="50" ybr="30" rotation="90"/><tag label="a"/>
        <ellipse label="b" cx="20" cy="20" rx="10" ry="5"/><polygon label="c" points="1,2;9,4;5,8"/>"""
    images = f'<image name="t.jpg" subset="Train"/><image name="v.jpg" subset="Validation">{shapes}</image>'
    put(tmp_path / "a.xml", f"<annotations>{images}</annotations>")
    found = boxes_of(open_dataset(tmp_path, pictures=False))
    assert found == {"v": [("a", 25, 5, 35, 45), ("b", 10, 15, 30, 25), ("c", 1, 2, 9, 8)]}
    boxes = "".join(f'<box frame="{n}" outside="{n}" xtl="1" ytl="2" xbr="3" ybr="4"/>' for n in (0, 1))
    put(tmp_path / "a.xml", f'<annotations><track label="a">{boxes}</track></annotations>')
    assert boxes_of(open_dataset(tmp_path, pictures=False)) == {"frame_000000": [("a", 1, 2, 3, 4)], "frame_000001": []}


def test_labelmes_circles_and_grouped_polygons(tmp_path):
    shapes = [{"label": "a", "shape_type": "circle", "points": [[10, 10], [13, 14]]}]
    shapes += [{"label": "b", "group_id": 0, "points": [[x, 1], [x + 2, 1], [x, 5]]} for x in (1, 20)]
    put(tmp_path / "a.json", json.dumps({"shapes": shapes, "imagePath": "a.jpg"}))
    assert boxes_of(open_dataset(tmp_path, pictures=False)) == {"a": [("a", 5, 5, 15, 15), ("b", 1, 1, 22, 5)]}


def test_labelmes_xml(tmp_path):
    polygon = "<polygon><pt><x>9</x><y>2</y></pt><pt><x>1</x><y>8</y></pt></polygon>"
    objects = "".join(f"<object><name>a</name><deleted>{gone}</deleted>{polygon}</object>" for gone in (0, 1))
    put(tmp_path / "p.xml", f"<annotation>{objects}</annotation>")
    assert boxes_of(open_dataset(tmp_path, pictures=False)) == {"p": [("a", 1, 2, 9, 8)]}


def test_open_images_groups_hierarchy_and_verified_labels(shared, tmp_path):
    shutil.copy(shared / "data/formats/open_images/class-descriptions-boxable.csv", tmp_path)
    animal, turtle, tortoise, ladder = "/m/0jbk", "/m/09dzg", "/m/011k07", "/m/012w5l"
    write.draw(tmp_path / "validation", ONE)
    rows = f"Boxes of May\n\nImageID;LabelName;XMin;XMax;YMin;YMax;IsGroupOf\na;{tortoise};0,1;0,5;0,2;1;1\n;;;;;;\n"
    put(tmp_path / "validation-annotations-bbox.csv", rows)
    put(tmp_path / "validation-annotations-human-imagelabels.csv", f"ImageID,LabelName,Confidence\na,{ladder},0\n")
    tree = {"LabelName": turtle, "Subcategory": [{"LabelName": tortoise}], "Part": [{"LabelName": ladder}]}
    put(tmp_path / "bbox_labels_600_hierarchy.json", json.dumps({"LabelName": animal, "Subcategory": [tree]}))
    dataset = open_dataset(tmp_path)
    truth, names = dataset.items[0].truth, np.array(dataset.names)
    assert boxes_of(dataset) == {"a": [("Tortoise", 10, 10, 50, 50)]} and truth.group[0] and truth.crowd[0]
    assert names[truth.verified].tolist() == ["Ladder"] and not dataset.ancestors[truth.verified[0]]
    assert set(names[list(dataset.ancestors[truth.labels[0]])]) == {"Animal", "Turtle"}
    put(tmp_path / "validation-annotations-bbox.csv", rows.replace(";1;1", ";1;0"))
    known = relabel(open_dataset(tmp_path), *[("animal", "ladder", "turtle")] * 2)
    assert known.items[0].truth.labels.tolist() == [2] and known.ancestors == ((), (), (0,))


def test_a_huge_set_makes_its_items_on_demand(tmp_path, monkeypatch):
    monkeypatch.setattr(in_memory, "_HELD", 2)
    dataset = relabel(open_dataset(written(tmp_path, write.open_images, random_set(0))), NAMES[::-1], NAMES[::-1])
    assert not isinstance(dataset.items, list) and len(dataset.items[1:]) == len(dataset.subset(range(4))) == 4
    assert boxes_of(pickle.loads(pickle.dumps(dataset))) == expected(random_set(0))


def test_classes_match_by_their_very_name_first_and_by_vocs_last(tmp_path):
    boxes = [(name, 1, 1, 9, 9) for name in ("a", "A", "aeroplane")]
    known = ("A", "airplane", "a")
    dataset = relabel(open_dataset(written(tmp_path, write.voc, {"a": (50, 50, boxes)})), known, known)
    assert dataset.items[0].truth.labels.tolist() == [2, 0, 1]


def test_names_that_look_alike_are_one_class(tmp_path):
    boxes = [(name, 1, 1, 9, 9) for name in ("caf\u00e9 cup", "cafe\u0301\u00a0cup ")]
    assert open_dataset(written(tmp_path, write.voc, {"a": (50, 50, boxes)})).names == ("café cup",)


def test_yolos_files_are_found_in_any_letter_case(tmp_path):
    for path in sorted(written(tmp_path, write.yolo, random_set(0)).glob("labels/*")):
        path.rename(path.with_name(path.name.upper()))
    (tmp_path / "images").rename(tmp_path / "Images")
    assert boxes_of(open_dataset(tmp_path)) == expected(random_set(0))


@pytest.mark.parametrize("writer", [write.coco, write.label_studio, write.cvat])
def test_an_export_that_failed_is_not_taken_for_no_labels(tmp_path, writer):
    (path,) = written(tmp_path, writer, ONE).glob("*.*")
    path.write_text("")
    with pytest.raises(InputError, match=f"{path.name}: not valid"):
        open_dataset(tmp_path)


_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
_ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        *(
            ("a.xml", f'<!DOCTYPE {root} [<!ENTITY e0 "x">{_ENTITIES}]><{root}>&e12;</{root}>', "XML entities")
            for root in ("annotation", "annotations", "dataset", "other")
        ),
        ("a.xml", '<!DOCTYPE annotation [<!ENTITY e SYSTEM "b.txt">]><annotation>&e;</annotation>', "XML entities"),
        ("data.yaml", f"a0: &a0 x\n{_ALIASES}names: *a12", "aliases expand"),
        ("data.yaml", "names: " + "[" * 500 + "]" * 500, "nested deeper"),
        ("data.yaml", "names: !!python/name:os.getcwd ''\nval: nowhere", "not there|no pictures"),
        ("a.json", '{"images": ' + "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_files_that_would_exhaust_memory_are_refused(tmp_path, name, text, message):
    put(tmp_path / name, text)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=message):
            open_dataset(path)
