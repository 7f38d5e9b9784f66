"""Nights compared with each other, and held to limits. Another tool's boxes stand in for a detector that drifts."""

import json

from knuckleflow.report.results import Results

STUDY = """
name: night
datasets:
  hands:
    images: snapshots/images
    boxes: snapshots/boxes.json
    metadata: snapshots/metadata.csv
    predictions: {tool: tool.json}
localisation: [{test: hands}]
limits: [{metric: mean_iou, joint: pip, drop: 0.01}, {metric: suitable, floor: 50%}]
"""


def drift(lab, share, wobble=0):
    """Shift each labelled box by a share of its width: by more for three subjects, and by less for the other three."""
    labels = json.loads((lab.folder / "snapshots/boxes.json").read_text())["annotations"]
    for number, label in enumerate(labels):
        label["bbox"][0] += label["bbox"][2] * (share + (wobble if number < len(labels) / 2 else -wobble))
    (lab.folder / "tool.json").write_text(json.dumps([label | {"score": 0.9} for label in labels]))


def night(lab, *options, status=0):
    lab.run(*options, status=status)
    rows = [row for row in Results.read(lab.latest).changes if (row["metric"], row["part"]) == ("mean_iou", "pip")]
    return lab.latest.resolve().name, [(row["baseline"], row["verdict"]) for row in rows]


def test_a_significant_drop_fails_the_night_and_noise_does_not(lab):
    lab.study(STUDY)
    drift(lab, 0.05)
    first, _ = night(lab)
    drift(lab, 0.05, wobble=0.02)
    second, found = night(lab)
    assert found == [(first, "noise")]

    drift(lab, 0.2)
    assert night(lab, status=1)[1] == [(second, "worse")]
    assert "which is more than noise" in lab.tasks()["limits"]["state"]["message"]
    flow_run = lab.site.api("flow_runs/filter", flow_runs={"id": {"any_": [lab.tasks()["limits"]["flow_run_id"]]}})[0]
    assert (flow_run["state_type"], "mean_iou (pip) of tool" in flow_run["state"]["message"]) == ("FAILED", True)
    page = (lab.latest / "report.html").read_text()
    assert page.index("Limits are broken") < page.index("worse by more than noise") < page.index("Localisation on")
    rerun, found = night(lab, "--failed", status=1)  # Running it again doesn't make the drop go away.
    assert found == [(second, "worse")]
    assert night(lab)[1] == [(rerun, "same")]

    lab.amend("limits:", f"baseline: {first}\nlimits:")
    assert night(lab, status=1)[1] == [(first, "worse")]
    next(lab.store.glob(f"runs/night/{first}/evidence/**/*.parquet")).unlink()
    assert "can't be compared with" in lab.run(status=1)["limits"]["error"]
