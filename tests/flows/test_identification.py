"""Studies of whole images, and texture descriptors as matchers."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from knuckleflow.boxes import box_table
from knuckleflow.descriptors.elp import elp
from knuckleflow.errors import InputError
from knuckleflow.report.results import Results
from knuckleflow.tasks.lineups import blank_images, finished
from knuckleflow.tasks.matchups import matching_rows

from processes import command
from shards import compute, prepared

STUDY = """
datasets:
  weaves: {images: weaves, layout: folders}
identification:
  - {dataset: weaves, descriptors: [lbp-8-1, elp-merged], grids: [1, 2], methods: [knn, svm], splits: 2}
  - {dataset: weaves, name: days, gallery: "*/[0-2].png", descriptors: [elp-upright], methods: [knn, svm]}
"""
SHORT = """
datasets: {weaves: {images: weaves, layout: folders}}
identification: [{dataset: weaves, descriptors: [elp-detached]}]
"""
PEOPLE = ["Ann $a$ <i>", "Bo", "Cy", "Di", "Zoë"]


def weave(path, person, seed, shape=(48, 40)):
    rows, columns = np.indices(shape)
    noise = np.random.default_rng([person, seed]).normal(0, 8, shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(
        (128 + 90 * np.sin((rows + person * columns / 4) / (0.6 + person / 2)) + noise).astype(np.uint8)
    ).save(path)


@pytest.fixture
def cloth(tmp_path):
    for person, name in enumerate(PEOPLE):
        for number in range(6):
            weave(tmp_path / f"weaves/{name}/{number}.png", person, number)
    return tmp_path


def figures(graph):
    return [row for _, row, _ in finished(graph.lineups.values(), compute(graph)[0])]


def test_a_study_runs_reports_and_is_compared_with_the_night_before(cloth):
    (cloth / "study.yaml").write_text(
        STUDY + "limits: [{metric: accuracy, descriptor: elp-upright, method: knn, drop: 0}]"
    )
    assert command(cloth, "run", "study.yaml").wait(600) == 0, (cloth / "output").read_text()
    latest = cloth / "knuckleflow-store/runs/study/latest"
    rows = {(row["descriptor"], row["grid"], row["method"]): row for row in Results.read(latest).identification}
    assert (len(rows), rows["elp-merged", 2, "svm"]["length"], rows["elp-merged", 2, "svm"]["probes"]) == (10, 1024, 6)
    upright = rows["elp-upright", None, "knn"]
    assert (upright["accuracy"], upright["eer"], upright["cmc"], upright["probes"]) == (1, 0, [1] * 5, 15)
    answers = pq.read_table(latest / "answers.parquet", filters=[("protocol", "=", "days")]).to_pylist()
    assert {(row["image"], row["answer"]) for row in answers} == {
        (f"{name}/{n}.png", name) for name in PEOPLE for n in (3, 4, 5)
    }
    page = (latest / "report.html").read_text()
    assert all(
        title in page for title in ("Table II)", "Table III", "Table IV", "Figure 8", "CMC", "Confusion", "Figure 3")
    )
    assert "<i>" not in page

    for person, name in enumerate(PEOPLE):  # Each gallery now shows the next person.
        for number in range(3):
            weave(cloth / f"weaves/{name}/{number}.png", (person + 1) % 5, 10 + number)
    assert command(cloth, "run", "study.yaml", "--only", "identify/*/elp-upright/knn").wait(600) == 1
    assert "accuracy (knn) of elp-upright on weaves (days) went from 1.0000 to 0.0000" in (cloth / "output").read_text()


def test_a_change_reruns_only_what_it_bears_on(cloth):
    def worked(text=SHORT):
        return {name.partition("/")[0]: images for name, images in compute(prepared(cloth, text).graph)[1].items()}

    assert worked() == {"describe": 30, "identify": 0}
    (cloth / "weaves/Bo/0.png").rename(cloth / "weaves/Bo/renamed.png")
    assert worked(SHORT + "\nprecision: float16") == {}
    (cloth / "weaves/Bo/1.png").rename(cloth / "weaves/Cy/corrected.png")
    assert worked() == worked(SHORT.replace("descriptors", "neighbours: 1, descriptors")) == {"identify": 0}
    weave(cloth / "weaves/Bo/new.png", 1, 99)
    assert worked() == {"describe": 1, "identify": 0}
    assert worked(SHORT.replace("folders", "folders, resize: {width: 32, height: 32}"))["describe"] == 31


def test_odd_images_are_named_or_have_a_defined_result(cloth):
    weave(cloth / "weaves/Bo/small.png", 1, 7, shape=(29, 40))
    weave(cloth / "weaves/Only/0.png", 7, 0)
    weave(cloth / "weaves/loose.png", 8, 0)
    Image.new("L", (40, 40), 255).save(cloth / "weaves/Cy/flat.png")
    graph = prepared(cloth, SHORT).graph
    reasons = {image: reason for _, image, reason in graph.left_out()}
    assert reasons.keys() == {"Bo/small.png", "Only/0.png", "loose.png"}
    assert "too small for elp-detached at 3x3" in reasons["Bo/small.png"]
    (row,) = figures(graph)
    assert (row["images"], row["probes"], row["rank1"]) == (32, 30, 1)
    assert [image for _, image, _ in blank_images(graph.lineups.values(), compute(graph)[0])] == ["Cy/flat.png"]
    assert "NaN" not in json.dumps(row)


def test_sixteen_bits_reach_the_descriptor(tmp_path):
    images = np.random.default_rng(0).integers(0, 200, (4, 30, 30)).astype(np.uint16)  # All black in eight bits.
    for number, image in enumerate(images):
        (folder := tmp_path / f"weaves/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(">u2") if number == 3 else image).save(
            folder / f"{number}.{['png', 'tif', 'pgm', 'tif'][number]}"
        )
    graph = prepared(tmp_path, SHORT.replace("elp-detached", "{name: deep, descriptor: elp-detached-9, bits: 8}")).graph
    stored = compute(graph)[0]["describe/weaves/deep/3x3"].read()
    assert {row.tobytes() for row in stored} == {elp(image, window=9, bits=8).tobytes() for image in images}
    assert stored.any(axis=1).all()
    Image.fromarray(images[0] + 100).save(tmp_path / "weaves/0/bright.png")
    with pytest.raises(InputError, match=r"bright\.png: `bits` is 8, and the image has a pixel of 299"):
        compute(prepared(tmp_path, (tmp_path / "study.yaml").read_text()).graph)


def test_the_lfw_layout_cuts_the_face_and_keeps_those_with_enough_images(tmp_path):
    for person, count in enumerate([3, 3, 2]):
        for number in range(count):
            weave(tmp_path / f"weaves/lfw_funneled/P_{person}/P_{person}_000{number}.png", person, number, (250, 250))
    weave(tmp_path / "weaves/lfw_funneled/P_0/cut.png", 0, 9)
    graph = prepared(tmp_path, SHORT.replace("folders", "lfw, min_images: 3")).graph
    assert graph.notes() == ["weaves: `min_images` keeps 2 of 3 subjects, and 7 of 9 images"]
    assert ["not 250x250" in reason for *_, reason in graph.left_out()] == [True]
    first = graph.stages["describe/weaves/elp-detached/3x3"].images.photos()[0].path
    face = Image.fromarray(np.asarray(Image.open(first))[70:195, 78:172]).resize((84, 112), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(
        compute(graph)[0]["describe/weaves/elp-detached/3x3"].read()[0], elp(np.asarray(face))
    )


def test_deeper_folders_need_a_word_on_which_is_the_identity(cloth):
    for path in list(cloth.glob("weaves/*/*.png")):
        (day := path.with_name(f"day{int(path.stem) % 2}")).mkdir(exist_ok=True)
        path.rename(day / path.name)
    with pytest.raises(InputError, match="or of 'day0'; set `identity_folder`"):
        prepared(cloth, SHORT)
    for level, expected in (
        ("top", set(PEOPLE)),
        ("parent", {"day0", "day1"}),
        ("path", {f"{name}/day{n}" for name in PEOPLE for n in (0, 1)}),
    ):
        graph = prepared(cloth, SHORT.replace("folders", f"folders, identity_folder: {level}")).graph
        assert set(graph.indexes["weaves"].images.identities()) == expected


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("descriptors: [elp-detatched]", "did you mean 'elp-detached'"),
        ("descriptors: [lbp-8-1-2]", "the form is lbp-POINTS-RADIUS"),
        ("descriptors: [{name: lbp, window: 9}]", "unknown key 'window'"),
        ("descriptors: [lbp, {name: lbp, points: 4}]", "its own `name`"),
        ("descriptors: []", "at least 1 item"),
        ("descriptors: [elp-merged], grids: [5]", "no usable image for elp-merged at 5x5.*too small"),
        ("descriptors: [elp]", "expected one of: elp-detached, elp-merged"),
        ("descriptors: [elp-merged-13]", "the descriptor elp-merged-13: window"),
        ("descriptors: [lbp], gallery: 'Bo*'", "matches no image"),
        ("descriptors: [lbp], gallery: '*.jpg'", "matches no image"),
        ("descriptors: [lbp], gallery: '*.PNG'", "matches every image"),
        ("descriptors: [lbp], gallery: '0.png', methods: svm", "needs 3 images of its identity in the gallery"),
        ("descriptors: [lbp], gallery: 'Bo/*'", "two identities or more in the gallery"),
        ("descriptors: [lbp]}, {dataset: weaves, descriptors: [lbp], gallery: '0.png'", "give each a `name`"),
    ],
)
def test_a_mistaken_entry_is_named(cloth, new, message):
    with pytest.raises(InputError, match=message):
        prepared(cloth, SHORT.replace("descriptors: [elp-detached]", new))


def test_texture_descriptors_match_knuckles(lab):
    text = "datasets:\n  scans:\n    images: scans/images\n    boxes: scans/labels\n    metadata: scans/metadata.csv\n"
    described = prepared(lab, text + "identification: [{dataset: scans, descriptors: lbp}]").graph
    images, text = described.indexes["scans"].images, text + "    predictions: {labels: t.parquet}"
    assert set(images.identities()) == {"001 left", "001 right", "002 left", "002 right"}
    boxes, names = images.truth().reshape(-1, 4), np.repeat(images.column("image"), 12)
    pq.write_table(box_table(list(names), np.arange(len(boxes)) % 12, boxes, np.ones(len(boxes))), lab / "t.parquet")
    matchers = "[lbp-24-3, elp-merged, {name: elp-upright, size: 48}]"
    graph = prepared(lab, text + f"\nmatching: [{{datasets: scans, matchers: {matchers}}}]").graph
    rows = [row for row in matching_rows(graph.matchups.values(), compute(graph)[0]) if row["region"] == "fused"]
    assert [(row["matcher"], row["genuine"], row["auc"] > 0.8) for row in rows] == [
        (name, 4, True) for name in ("lbp-24-3", "elp-merged", "elp-upright")
    ]
    with pytest.raises(InputError, match="need crops of 40 pixels"):
        prepared(lab, text + "\nmatching: [{datasets: scans, matchers: {name: elp-merged, grid: 4, size: 32}}]")
