"""Publishing: what is there stays, and what is finished is kept."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from edgewright.runtime import InputError
from edgewright.runtime.io import files
from edgewright.runtime.io.files import check_output, claimed, new_file, output_file, output_folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def fill(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def python(code, *arguments, before=()):
    start = "import os, sys; from pathlib import Path; from edgewright.runtime.io import files\n"
    program = f"{start}out = Path(sys.argv[1])\n{code}"
    return subprocess.run([*before, sys.executable, "-c", program, *map(str, arguments)], check=False).returncode


@pytest.mark.parametrize("exists", [False, True])
def test_a_file_that_appears_during_the_run_stays(tmp_path, exists):
    out = tmp_path / "out"
    if exists:
        out.mkdir()
    with output_folder(out) as draft:
        fill(draft, {"a/ours": "1"})
        fill(out, {"a/theirs": "2", "notes": "3"})
    assert contents(tmp_path) == {"out/a/ours": "1", "out/a/theirs": "2", "out/notes": "3"}


def test_work_whose_name_is_taken_meanwhile_is_saved_under_another(tmp_path):
    (tmp_path / "out").mkdir()
    with pytest.raises(InputError, match=r"work is in .*unpublished-2"), output_folder(tmp_path / "out") as draft:
        fill(draft, {"a": "ours", "b": "ours"})
        fill(tmp_path / "out", {"b": "theirs"})
    with pytest.raises(InputError, match=r"work is in .*x-2\.txt"), output_file(tmp_path / "x.txt") as draft:
        draft.write_text("ours")
        fill(tmp_path, {"x.txt": "theirs"})
    ours = dict.fromkeys(["out/unpublished-2/a", "out/unpublished-2/b", "x-2.txt"], "ours")
    assert contents(tmp_path) == {"out/b": "theirs", "x.txt": "theirs", **ours}


@pytest.mark.parametrize("publish", [output_file, output_folder, claimed])
def test_a_second_run_is_refused_before_its_work(tmp_path, publish):
    with publish(tmp_path / "out") as draft:
        with pytest.raises(InputError, match="another run"), publish(tmp_path / "out"):
            pytest.fail("the work began")
        if draft:
            (draft / "a" if draft.is_dir() else draft).write_text("first")
    assert list(contents(tmp_path).values()) == (["first"] if draft else [])


@pytest.mark.parametrize("publish", [output_file, output_folder, claimed])
def test_a_place_that_cannot_be_written_is_refused_before_the_work(tmp_path, publish):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file/out: cannot be written"), publish(tmp_path / "file/out"):
        pytest.fail("the work began")
    with pytest.raises(InputError, match="cannot be written"):
        check_output(tmp_path / "file/out")


def test_links_and_the_working_directory_are_filled_not_replaced(tmp_path, monkeypatch):
    for name in ("real", "here"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "file").symlink_to("elsewhere")
    monkeypatch.chdir(tmp_path / "here")
    for path in (Path("../link"), Path()):
        with output_folder(path) as draft:
            fill(draft, {"a": "1"})
    with output_file(tmp_path / "file") as draft:
        draft.write_text("2")
    assert os.listdir() == os.listdir(tmp_path / "real") == ["a"]
    assert (tmp_path / "link").is_symlink() and (tmp_path / "elsewhere").read_text() == "2"


def test_mount_points(tmp_path):
    fill(tmp_path, {"volume/lost+found/x": "", "out/.keep": "", "real.txt": "old", "out.txt": ""})
    mounts = 'cd "$0" && mount --bind volume out && mount --bind real.txt out.txt && exec "$@"'
    inside = ["unshare", "-rm", "sh", "-c", mounts, str(tmp_path)]
    if sys.platform != "linux" or subprocess.run([*inside, "true"], check=False).returncode:
        pytest.skip("mounting is not allowed here")
    code = (
        "with files.output_folder(out) as draft: (draft / 'a').write_text('1')\n"
        "with files.output_file(Path('out.txt'), lambda _: True) as draft: draft.write_text('new')"
    )
    assert python(code, "out", before=inside) == 0
    assert contents(tmp_path / "volume") == {"a": "1", "lost+found/x": ""}
    assert (tmp_path / "real.txt").read_text() == "new"


def test_a_later_run_removes_a_killed_runs_draft_and_not_a_live_ones(tmp_path):
    (tmp_path / "old").mkdir()
    code = (
        "with files.output_folder(out / 'new') as a, files.output_folder(out / 'old') as b, "
        "files.new_file(out / 'x') as c:\n"
        "    (a / 'a').touch(), (b / 'b').touch(), c.touch(), os._exit(9)"
    )
    assert python(code, tmp_path) == 9
    assert len(list(tmp_path.rglob(".*"))) == 3
    with new_file(tmp_path / "live") as live:
        live.write_text("1")
        with output_folder(tmp_path / "old") as draft:
            fill(draft, {"z": "2"})
    assert contents(tmp_path) == {"live": "1", "old/z": "2"}
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("moves", [0, 1, 2])
def test_a_run_killed_between_two_moves_is_completed_by_the_next(tmp_path, moves):
    fill(tmp_path, {"list": "old", "a": "old", "gone/b": "old", "notes": "mine"})
    code = (
        f"left, replace = iter(range({moves})), os.replace\n"
        "os.replace = lambda *paths: os._exit(9) if next(left, None) is None else replace(*paths)\n"
        "with files.output_folder(out, lambda *_: ['list', 'a', 'gone/b'], last='list') as draft:\n"
        "    for name in ('list', 'a', 'c'): (draft / name).write_text('new')"
    )
    assert python(code, tmp_path) == 9
    assert files.is_being_published(tmp_path) and (tmp_path / "list").read_text() == "old"
    with pytest.raises(InputError, match="left alone"), output_folder(tmp_path):
        pass
    assert contents(tmp_path) == {"list": "new", "a": "new", "c": "new", "notes": "mine"}
    assert not (tmp_path / "gone").exists()


def test_nothing_is_written_or_removed_through_a_link_out_of_the_folder(tmp_path):
    fill(tmp_path, {"other/a": "theirs", "out/list": "old"})
    (tmp_path / "out/sub").symlink_to("../other")
    with output_folder(tmp_path / "out", lambda *_: ["sub/a", "../other/a"]):
        pass
    with pytest.raises(InputError, match="work is in"), output_folder(tmp_path / "out", lambda *_: ["sub/a"]) as draft:
        fill(draft, {"sub/a": "ours"})
    assert contents(tmp_path / "other") == {"a": "theirs"}
