"""Matching in studies, on hands whose creases are drawn and whose boxes are imported."""

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from knuckleflow.boxes import box_table
from knuckleflow.descriptors.transfer import fine_tune
from knuckleflow.errors import InputError
from knuckleflow.hands.pose import TEMPLATES
from knuckleflow.matching import templates
from knuckleflow.store.root import Store
from knuckleflow.study.descriptors import descriptor_entry
from knuckleflow.study.schema import Dataset
from knuckleflow.tasks.index import index
from knuckleflow.tasks.matchups import matching_tables

from shards import compute, prepared

STUDY = """
recipe: smoke
datasets:
  mine: {images: images, metadata: people.csv, side: right, predictions: {given: boxes.parquet}, breakdowns: Rings}
matching:
"""


@pytest.fixture
def lab(tmp_path):
    rng, rows, boxes = np.random.default_rng(0), {}, []
    (tmp_path / "images").mkdir()
    for person in range(12):
        skin = cv2.GaussianBlur(rng.normal(0, 150, (320, 320)), (0, 0), 1.5) + 128
        for day in range(3):
            matrix = cv2.getRotationMatrix2D((160, 160), rng.uniform(0, 360), rng.uniform(0.9, 1.1))
            picture = cv2.warpAffine(skin, matrix, (320, 320)) * rng.uniform(0.5, 1) + rng.normal(0, 8, skin.shape)
            name = f"day{day}_{person}.png"
            Image.fromarray(picture.clip(0, 255).astype(np.uint8)).save(tmp_path / "images" / name)
            places = 160 + 160j + 130 * TEMPLATES[0]
            middles = np.column_stack([places.real, places.imag, np.ones(12)]) @ matrix.T + rng.normal(0, 1, (12, 2))
            boxes.append(np.hstack([middles - 14, middles + 14]))
            rows[name] = f"{name},{person},{('Yes', 'no', 'yes ')[person % 3]},{'train' if person < 5 else 'test'}"
    (tmp_path / "people.csv").write_text("\n".join(["image,subject,rings,split", *rows.values()]))
    table = box_table(np.repeat(list(rows), 12).tolist(), np.tile(range(12), 36), np.array(boxes), np.ones(432))
    pq.write_table(table, tmp_path / "boxes.parquet")
    return tmp_path


def run(lab, *entries):
    graph = prepared(lab, STUDY + "\n".join(f"  - {{datasets: mine, {entry}}}" for entry in entries)).graph
    results, worked = compute(graph)
    tables = matching_tables(graph.matchups.values(), results)
    rows = {(row["matcher"], row["protocol"], row["region"]): row for row in tables["matching"]}
    return rows, tables["breakdowns"], worked, results, graph


def test_matchers_are_scored_combined_and_broken_down(lab):
    rows, breakdowns, *_ = run(
        lab, "matchers: crease", "matchers: lbp", "matchers: crease, name: days, gallery: 'day0_*'"
    )
    assert rows["crease", None, "hand"]["eer"] < 0.02 < 0.2 < rows["lbp", None, "hand"]["eer"]
    assert (rows["combined", None, "fused"]["eer"], rows["combined", None, "fused"]["rank1"]) == (0, 1)
    assert rows["combined", None, "fused"]["cllr"] < 0.15
    days = rows["crease", "days", "fused"]
    assert (days["genuine"], days["impostor"], ("combined", "days", "fused") in rows) == (24, 24 * 11, False)
    counts = {(row["value"], row["subjects"], row["genuine"]) for row in breakdowns if row["region"] == "fused"}
    assert counts == {("yes", 8, 24), ("no", 4, 12), ("yes", 8, 16), ("no", 4, 8)}


def test_shards_give_the_figures_of_one_task_and_only_a_lost_one_is_redone(lab, monkeypatch):
    whole = run(lab, "matchers: crease")[0]
    monkeypatch.setitem(templates._BLOCK_HANDS, "crease", 8)
    rows, _, _, results, graph = run(lab, "matchers: crease")
    stage = graph.stages["score/-/m2/given/mine/crease"]
    assert (rows.keys(), len(results[stage.name])) == (whole.keys(), 6)
    for key, row in rows.items():
        assert [row[name] for name in ("eer", "cllr", "impostor")] == [
            whole[key][n] for n in ("eer", "cllr", "impostor")
        ]
    results[stage.name][3].file.unlink()
    assert len(stage.plan(*(results[name] for name in stage.inputs)).shards) == 1


def test_an_edited_breakdown_describes_and_calibrates_nothing(lab):
    run(lab, "matchers: crease")
    (lab / "people.csv").write_text((lab / "people.csv").read_text().replace(",no,", ",never,"))
    assert [name.partition("/")[0] for name in run(lab, "matchers: crease")[2]] == ["score", "match"]


def test_a_fine_tuned_matcher_and_its_rivals_are_scored_on_unseen_subjects(lab):
    entry = "matchers: [crease, {name: finetuned, train_on: mine, backbone: resnet18.a1_in1k}]"
    rows, _, worked, _, graph = run(lab, entry)
    stages = ["finetune/-/m2/finetuned", *(f"describe/-/m2/given/mine/{name}" for name in ("finetuned", "crease"))]
    subjects = [sorted(map(int, set(graph.stages[name].images.column("subject")))) for name in stages]
    assert subjects == [[*range(5)], [*range(5, 12)], [*range(5, 12)]]
    assert (worked[stages[0]], rows["finetuned", None, "hand"]["images"]) == (15, 21)
    again = run(lab, entry.replace("train_on", "seed: 1, train_on"))[2]
    assert (stages[1] in again, stages[2] in again) == (True, False)


def test_fine_tuning_learns(drawn, tmp_path):
    folder = drawn / "scans"
    dataset = Dataset(images=folder / "images", boxes=folder / "labels", metadata=folder / "metadata.csv")
    images = index("scans", dataset, Store.open(tmp_path)).images
    given = {"name": "finetuned", "train_on": "scans", "backbone": "mobilenetv3_large_100.ra_in1k", "steps": 50}
    settings = descriptor_entry(given, "light").settings
    _, losses = fine_tune(settings, images.photos(), images.truth(), images.identities())
    assert np.mean(losses[-8:]) < 0.8 * np.mean(losses[:8])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Rings", "ring", "did you mean 'rings'"),
        ("crease", "crease, gallery: 'day9*'", "matches no image"),
        ("crease", "crease, gallery: '*_3.png'", "one in the gallery and one not"),
        ("crease", "crease}\n  - {datasets: mine, gallery: 'day0*'", "give each a `name`"),
        ("crease", "{name: combined, descriptor: lbp}", "fusion of the matchers"),
        ("crease", "finetuned", "train_on: Field required"),
        ("crease", "{name: finetuned, train_on: mien}", "did you mean 'mine'"),
        ("crease}", "lbp}\nidentification: [{dataset: mine, descriptors: crease, methods: svm}]", "can't register"),
    ],
)
def test_a_mistake_is_named(lab, old, new, message):
    with pytest.raises(InputError, match=message):
        prepared(lab, (STUDY + "  - {datasets: mine, matchers: crease}").replace(old, new))
