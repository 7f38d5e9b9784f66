import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from knuckleflow.boxes import box_table
from knuckleflow.flows.cli import app


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corners = np.array([[0.0, 0, 100, 100], [500, 500, 600, 600]])
    pq.write_table(box_table(["a.jpg"] * 2, np.array([1, 1]), corners, np.array([0.6, 0.1])), "a.parquet")
    pq.write_table(box_table(["other/a.png"], np.array([1]), corners[0], np.array([0.6])), "renamed.parquet")
    labels = {"images": [{"id": 7, "file_name": "a.jpg"}], "categories": [{"id": 3, "name": "index_pip"}]}
    (tmp_path / "labels.json").write_text(json.dumps(labels | {"annotations": []}))
    (tmp_path / "b.json").write_text('[{"image_id": 7, "category_id": 3, "bbox": [20, 0, 100, 100], "score": 0.6}]')


def test_parquet_and_coco_results_are_fused():
    result = CliRunner().invoke(
        app, "fuse a.parquet b.json --labels labels.json --weight 3 --weight 1 --best -o out.parquet"
    )
    assert result.exit_code == 0, result.output
    (row,) = pq.read_table("out.parquet").to_pylist()
    assert row == pytest.approx(
        {"image": "a.jpg", "finger": "index", "joint": "pip", "x1": 5, "y1": 0, "x2": 105, "y2": 100, "score": 0.6}
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.parquet", "two or more"),
        ("a.parquet absent.parquet", "absent.parquet does not exist"),
        ("a.parquet b.json", "bare list"),
        ("a.parquet renamed.parquet", "shares no image name"),
        ("a.parquet renamed.parquet --weight 1", "1 weights for 2 files"),
        ("a.parquet renamed.parquet --method mean", "'wbf', 'nms'"),
        ("a.parquet renamed.parquet -o a.parquet", "overwritten"),
    ],
)
def test_bad_input_exits_with_2(arguments, message, tmp_path):
    result = CliRunner().invoke(app, f"fuse -o out.parquet {arguments}")
    assert result.exit_code == 2
    assert message in result.output
    assert not (tmp_path / "out.parquet").exists()
