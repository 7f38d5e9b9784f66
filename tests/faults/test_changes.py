"""Night after night on one store: what each change computes, and what the plan said that it would."""

import json

import pyarrow.parquet as pq

from knuckleflow.flows.plan import plan
from knuckleflow.report.results import Results


def stages(kind, *detectors, end=""):
    return {f"{kind}/snapshots/m2/{name}/many{end}" for name in detectors}


def reasons(lab, **options):
    return {
        step.stage: step.why for step in plan(lab.folder / "study.yaml", lab.store, **options) if step.action == "run"
    }


def test_each_change_computes_only_what_it_bears_on(morning, growth):
    lab, members, everyone = morning, ("steady", "shaky"), ("steady", "shaky", "wbf")
    lab.amend("localisation:", "matching: [{train: snapshots, datasets: many}]\nlocalisation:")
    lab.run()
    first = lab.latest.resolve().name

    growth(lab.folder / "many", lab.folder / "scans", range(300, 303))
    assert reasons(lab) == dict.fromkeys(stages("predict", *members), "3 of its images are new or changed")
    lab.run()
    per_image = stages("predict", *members) | stages("describe", *everyone, end="/densenet201")
    assert {name: images for name, images in lab.computed.items() if images} == dict.fromkeys(per_image, 3)
    assert not lab.events("steady step") + lab.events("shaky step")
    changes = Results.read(lab.latest).changes
    assert {(row["baseline"], row["verdict"], row["shared_images"], row["new_images"]) for row in changes} == {
        (first, "same", 300, 3)
    }
    assert "Images of many: 3 new" in lab.output

    figures = Results.read(lab.latest)
    for kind in ("images", "labels"):
        for path in list((lab.folder / "many" / kind).glob("[0-9]*")):
            path.rename(path.with_stem(f"{path.stem}-renamed"))
    metadata = lab.folder / "many/metadata.csv"
    metadata.write_text(metadata.read_text().replace(".jpg", "-renamed.jpg"))
    (lab.folder / "many").rename(lab.folder / "moved")
    lab.amend("many/", "moved/")
    lab.store = lab.store.rename(lab.folder / "moved-store")
    lab.run()
    assert (lab.computed, Results.read(lab.latest).matching) == ({}, figures.matching)
    assert "7-renamed.jpg" in pq.read_table(lab.latest / "predictions.parquet")["image"].to_pylist()

    label = lab.folder / "moved/labels/7-renamed.txt"
    label.write_text(label.read_text().rstrip() + "9\n")
    assert reasons(lab) == dict.fromkeys(stages("evaluate", *everyone), "its input changed: labels")
    lab.run()
    assert lab.computed.keys() == stages("evaluate", *everyone)

    lab.amend("retries: 1", "fusion: {iou: 0.99}")
    assert reasons(lab) == dict.fromkeys(stages("fuse", "wbf"), "the parameter iou changed from 0.55 to 0.99")
    lab.run()
    assert {name.split("/")[3] for name in lab.computed} == {"wbf"}
    assert len(lab.events("steady batch")) == len(lab.events("shaky batch")) == 1

    # The forced model comes out the same, so nothing after it runs.
    lab.run("--force", "train/*/steady")
    assert (lab.computed, len(lab.events("steady step"))) == ({"train/snapshots/m2/steady": 12}, 10)

    record = json.loads((lab.latest / "run.json").read_text())
    assert (record["study"]["fusion"]["iou"], record["inputs"].keys()) == (0.99, {"index/many", "index/snapshots"})
    assert record["libraries"]["torch"]


def test_long_lived_workers_pick_up_an_edited_plugin(morning, calm):
    morning.run("--force", "predict")
    source = morning.folder / "tiny.py"
    source.write_text(source.read_text().replace("(12,), 0.9)", "(12,), 0.625)"))
    assert set(reasons(morning).values()) == {"its input changed: code"}
    morning.run()
    assert {row["score"] for row in morning.tables[1] if row["detector"] != "wbf"} == {0.625}
