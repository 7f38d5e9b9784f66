"""What is remembered of a dataset between runs is never stale."""

import json
import os
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from knuckleflow.datasets import labels
from knuckleflow.store.root import Store
from knuckleflow.study.schema import Dataset
from knuckleflow.tasks import index as task

FIRST = "001_left_1"


def index(folder, store, afresh=False, **fields):
    boxes = folder / "labels" if (folder / "labels").exists() else folder / "boxes.json"
    dataset = Dataset(**{"images": folder / "images", "boxes": boxes, "metadata": folder / "metadata.csv"} | fields)
    return task.index("d", dataset, Store.open(folder.parent / store), afresh)


def content(indexed):
    return pq.read_table(indexed.images.index).to_pylist(), indexed.left_out, indexed.notes


def edit(path, old, new):
    """As `rsync -t` would: the modification time stays."""
    status, text = path.stat(), path.read_text()
    assert old in text
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text(text.replace(old, new, 1))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def move_a_box(folder):
    if (path := folder / "boxes.json").exists():
        return edit(path, str(json.loads(path.read_text())["annotations"][0]["bbox"][2]) + ",", "30.5,")
    path = folder / "labels" / f"{FIRST}.txt"
    edit(path, last := path.read_text().split()[-1], f"{float(last) + 0.01:.6f}")


@pytest.fixture
def hands_read(monkeypatch):
    calls, to_hand = [], labels.to_hand
    monkeypatch.setattr(labels, "to_hand", lambda *given: calls.append(given[2].image) or to_hand(*given))
    return calls


CHANGES = {
    "a box": move_a_box,
    "a side": lambda folder: edit(folder / "metadata.csv", "001,left", "001,right"),
    "a subject": lambda folder: edit(folder / "metadata.csv", "001,left", "009,left"),
    "the class list above": lambda folder: edit(folder / "classes.txt", "mcp\npip\ndip", "dip\npip\nmcp"),
    "a nearer class list": lambda folder: (folder / "labels" / "obj.names").write_text("dip\npip\nmcp\nnail"),
    "a label gone": lambda folder: (folder / "labels" / f"{FIRST}.txt").unlink(),
    "an image gone": lambda folder: (folder / "images" / f"{FIRST}.jpg").unlink(),
    "an image of another size": lambda folder: shutil.copy(
        folder.parent / "snapshots" / "images" / f"{FIRST}.jpg", folder / "images"
    ),
    "a broken image": lambda folder: (folder / "images" / "new.jpg").write_bytes(b"no"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_is_seen(change, lab):
    folder = lab / "scans"
    (folder / "labels" / "classes.txt").unlink()
    (folder / "classes.txt").write_text("mcp\npip\ndip\nnail")
    for path in sorted((folder / "labels").iterdir())[:3]:  # These give notes, which must be remembered too.
        path.write_text("3 0.5 0.5 0.1 0.1\n0 0.5 0.5 0 0\n" + path.read_text())
    before = content(index(folder, "store"))
    assert len(before[2]) == 2
    CHANGES[change](folder)
    assert content(index(folder, "store")) == content(index(folder, "store")) == content(index(folder, "new")) != before


def test_a_changed_setting_is_seen(lab):
    before, swapped = content(index(lab / "scans", "store")), {"classes": {"mcp": "dip", "dip": "mcp"}}
    assert (
        content(index(lab / "scans", "store", **swapped)) == content(index(lab / "scans", "new", **swapped)) != before
    )


@pytest.mark.parametrize("name", ["scans", "snapshots"])
def test_only_changed_labels_are_read_again(name, lab, hands_read):
    count = len(index(lab / name, "store").images)
    assert len(hands_read) == count
    move_a_box(lab / name)
    remembered = content(index(lab / name, "store"))
    assert hands_read[count:] == [f"{FIRST}.jpg"]
    assert content(afresh := index(lab / name, "store", afresh=True)) == remembered
    assert (afresh.files_read, len(hands_read)) == (count, 2 * count + 1)


def test_an_unchanged_dataset_is_not_read_unless_its_table_is_damaged(lab, monkeypatch):
    first = index(lab / "scans", "store")
    expected = content(first)
    with monkeypatch.context() as patch:
        patch.setattr(task, "index_dataset", None)
        assert content(index(lab / "scans", "store")) == expected
    for path in (first.images.index, *(lab / "store" / "fingerprints").iterdir()):
        os.truncate(path, 100)
    assert content(index(lab / "scans", "store")) == expected


@pytest.mark.parametrize("reader", ["knuckleflow.formats.yolo.rectangle", "pathlib.Path.read_bytes"])
def test_a_passing_fault_of_the_disk_is_not_remembered(reader, lab, monkeypatch):
    module, _, name = reader.rpartition(".")
    real, failed = getattr(pkgutil.resolve_name(module), name), []

    def flaky(first, *others):
        if not failed and (others or first.suffix == ".jpg"):
            failed.append(first)
            raise OSError(5, "Input/output error")
        return real(first, *others)

    monkeypatch.setattr(reader, flaky)
    assert "Input/output error" in str(content(index(lab / "scans", "store")))
    assert content(index(lab / "scans", "store")) == content(index(lab / "scans", "new"))


def test_labels_stay_with_their_images_where_all_files_have_one_status(lab, monkeypatch):
    monkeypatch.setattr("knuckleflow.formats.yolo.file_status", lambda _: "as on a mount without inodes")
    index(lab / "scans", "store")
    (lab / "scans" / "images" / "new.jpg").write_bytes(b"no")
    assert content(index(lab / "scans", "store")) == content(index(lab / "scans", "new"))


@pytest.mark.parametrize("fault", ["unreadable", "away"])
def test_a_folder_that_was_missed_while_indexing_is_found_next_time(fault, lab, monkeypatch):
    (own := lab / "scans" / "images" / "more").mkdir()
    (own.parent / f"{FIRST}.jpg").rename(own / f"{FIRST}.jpg")
    index_dataset, scandir = task.index_dataset, os.scandir

    def failing(path):
        if str(path) == str(own):
            raise OSError(5, "Input/output error", path)
        return scandir(path)

    def disturbed(*given):
        with monkeypatch.context() as patch:
            patch.setattr(os, "scandir", failing)
            moved = own.rename(lab / "away") if fault == "away" else own
            found = index_dataset(*given)
        moved.rename(own)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(task, "index_dataset", disturbed)
        assert len(index(lab / "scans", "store").images) == 7
    assert len(index(lab / "scans", "store").images) == 8


def test_a_passing_fault_in_keypoints_is_not_remembered(lab, monkeypatch):
    (folder := lab / "openpose").mkdir()
    points = np.column_stack([np.arange(21) * 5 + 50, np.arange(21) * 7 + 40, np.ones(21)]).ravel().tolist()
    for name in (FIRST, "001_left_2"):
        (folder / f"{name}_keypoints.json").write_text(json.dumps({"people": [{"hand_left_keypoints_2d": points}]}))
    read_bytes = Path.read_bytes

    def failing(path):
        if path.name == f"{FIRST}_keypoints.json":
            raise OSError(5, "Input/output error")
        return read_bytes(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", failing)
        assert "Input/output" in str(index(lab / "scans", "store", keypoints={"op": folder}).left_out)
    assert index(lab / "scans", "store", keypoints={"op": folder}).left_out == []
