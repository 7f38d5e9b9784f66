import json
import os
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pytest

from knuckleflow.errors import InputError
from knuckleflow.store.atomic import replacing
from knuckleflow.store.digests import file_digest
from knuckleflow.store.identity import Identity
from knuckleflow.store.parts import find_rows
from knuckleflow.store.root import Store
from knuckleflow.tasks.stage import plan_rows, plan_table

IDENTITY = Identity("kind", 1, {"a": 1, "b": 2}, {"input": "abc"})


@pytest.fixture
def store(tmp_path):
    return Store.open(tmp_path / "store")


def write(output, text):
    with output.writing() as folder:
        (folder / "result.txt").write_text(text)


def test_a_new_store_is_closed_to_others(store):
    assert store.root.stat().st_mode & 0o007 == 0


def test_a_folder_of_other_files_is_refused_untouched(tmp_path):
    (tmp_path / "thesis.tex").write_text("")
    with pytest.raises(InputError, match="not a store"):
        Store.open(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_newer_format_is_refused(store):
    (store.root / "store.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2"):
        Store.open(store.root)


def test_every_part_of_an_identity_is_in_its_key():
    changes = [{"kind": "other"}, {"version": 2}, {"parameters": {"a": 1, "b": 3}}, {"inputs": {"input": "abd"}}]
    assert len({IDENTITY.key, *(replace(IDENTITY, **change).key for change in changes)}) == 5
    assert replace(IDENTITY, parameters={"b": 2, "a": 1}).key == IDENTITY.key


def test_the_first_writer_wins(store):
    output = store.output(IDENTITY)
    with output.writing() as slow:
        (slow / "result.txt").write_text("slow")
        write(output, "quick")
    assert (output.folder / "result.txt").read_text() == "quick"
    assert list(output.folder.parent.iterdir()) == [output.folder]
    manifest = json.loads((output.folder / "manifest.json").read_text())
    assert (manifest["parameters"], manifest["files"]["result.txt"]["size"]) == ({"a": 1, "b": 2}, 5)


def test_identical_tables_have_one_digest(store):
    digests = set()
    for version in (1, 2):
        planned = partial(plan_table, store, replace(IDENTITY, version=version), lambda _: pa.table({"a": [1]}))
        planned().shards[0].work(print)
        digests.add(planned().result.digest)
    assert len(digests) == 1


def test_a_forced_output_stands_until_the_new_one_is_whole(store):
    output, forced = store.output(IDENTITY), replace(store, forced=5).output(IDENTITY)
    write(output, "old")
    with pytest.raises(ZeroDivisionError), forced.writing():
        1 / 0  # noqa: B018
    assert (output.find(), forced.find()) == (True, False)
    write(forced, "new")
    assert (output.find(), forced.find(), (output.folder / "result.txt").read_text()) == (True, True, "new")
    assert not replace(store, forced=6).output(IDENTITY).find()


def test_a_write_that_fails_leaves_nothing(store, tmp_path):
    output, path = store.output(IDENTITY), tmp_path / "kept" / "file"
    with pytest.raises(ZeroDivisionError), output.writing() as folder, replacing(path) as temporary:
        temporary.write_text("half")
        (folder / "result.txt").write_text(str(1 / 0))
    assert list(output.folder.parent.iterdir()) == list(path.parent.iterdir()) == []


@pytest.mark.parametrize("name", ["result.txt", "manifest.json"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 2), lambda path: path.write_text("[]")])
def test_a_damaged_output_is_not_done_and_is_replaced(store, name, damage):
    output = store.output(IDENTITY)
    write(output, "first")
    damage(output.folder / name)
    assert not output.find()
    write(output, "again")
    assert (output.folder / "result.txt").read_text() == "again"


def test_an_edit_that_keeps_size_and_time_changes_the_digest(tmp_path):
    path = tmp_path / "file"
    path.write_text("one")
    before, status = file_digest(path), path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file_digest(path) != before


def plan(parts, rows):
    def compute(lacking, progress):
        return pa.array([[float(ord(row))] for row in lacking])

    return plan_rows(
        parts,
        rows,
        lambda some: [rows[place] for place in some],
        lambda _: 2,
        compute,
        result=lambda held, digest: digest,
    )


def read(parts, rows):
    return parts.find(rows).read(list(rows)).to_pylist()


def test_only_missing_rows_are_planned_in_shards(store):
    parts = store.parts(IDENTITY)
    parts.append(["a", "b"], pa.array([[1.0], []]))
    shards = plan(parts, "abcde").shards
    assert [shard.images for shard in shards] == [2, 1]
    parts.append(["d"], pa.array([[4.0]]))  # Another run gets there first.
    assert [shard.work(print) for shard in shards * 2] == [1, 1, 0, 0]
    assert read(parts, "abcde") == [[1], [], [99], [4], [101]]


def test_forced_rows_win_but_a_reader_keeps_the_rows_it_planned_with(store):
    parts, forced = store.parts(IDENTITY), replace(store, forced=5).parts(IDENTITY)
    parts.append(["a", "b"], pa.array([[1.0], [2.0]]))
    held = parts.find("a")
    assert [shard.work(print) for shard in plan(forced, "a").shards] == [1]
    assert (read(parts, "ab"), held.read(["a"]).to_pylist()) == ([[97], [2]], [[1]])
    earlier = find_rows(parts.folder, {"a": held.digests["a"], "b": None})
    assert earlier.read(["a", "b"]).to_pylist() == [[1], [2]]


def test_each_row_is_read_from_its_oldest_part(store):
    parts = store.parts(IDENTITY)
    parts.append(["a", "b"], pa.array([[1.0], []]))
    before = plan(parts, ["a"]).result
    parts.append(["c", "a"], pa.array([[3.0], [9.0]]))
    assert read(parts, "cab") == [[3], [1], []]
    assert plan(parts, ["a"]).result == before


def test_the_digest_of_rows_ignores_order_and_parts_but_not_values(store):
    whole, split, other = (store.parts(replace(IDENTITY, version=version)) for version in (1, 2, 3))
    whole.append(["a", "b"], pa.array([[[1.0], None], [[2.0, 3.0]]]))
    split.append(["b"], pa.array([[[2.0, 3.0]]]))
    split.append(["a"], pa.array([[[1.0], None]]))
    other.append(["a", "b"], pa.array([[[1.0], None], [[2.0, 4.0]]]))
    assert plan(whole, ["a", "b"]).result == plan(split, ["b", "a"]).result != plan(other, ["a", "b"]).result


def test_a_damaged_part_holds_no_rows(store):
    parts = store.parts(IDENTITY)
    parts.append(["a"], pa.array([[1.0]]))
    os.truncate(next(parts.folder.iterdir()), 100)
    assert [shard.images for shard in plan(parts, ["a"]).shards] == [1]
