import csv
import io

from markdown_it import MarkdownIt

from knuckleflow.report.grids import lay_out
from knuckleflow.report.writers import WRITERS, latex_text

HOSTILE = "=1+1 <b>[x](http://a.invalid) *y* `z` | \\input{x} 5% & $a_b$"
ROWS = [
    {"detector": HOSTILE, "region": "hand", "eer": 0.02, "eer_low": 0.01, "eer_high": 0.035, "auc": 0.9},
    {"detector": "other", "region": "hand", "eer": 0.05, "auc": 0.95},
    {"detector": "third", "region": "hand", "eer": None, "auc": 0.95},
]
TABLE = lay_out("Errors", ROWS, "region", {"eer": {"hand": "hand"}, "auc": {"hand": "hand"}})


def written(format):
    return WRITERS[format][1](TABLE, HOSTILE)


def test_the_lowest_error_and_the_highest_area_are_best():
    assert TABLE.best == {(HOSTILE, 0), ("other", 1), ("third", 1)}


def test_csv_has_numbers_and_no_formula():
    assert list(csv.reader(io.StringIO(written("csv").lstrip("\ufeff")))) == [
        ["detector", "EER % hand", "AUC % hand", "EER % hand low", "EER % hand high"],
        [f"'{HOSTILE}", "2.00", "90.00", "1.00", "3.50"],
        ["other", "5.00", "95.00", "", ""],
        ["third", "", "95.00", "", ""],
    ]


def test_markdown_renders_names_as_text():
    tokens = MarkdownIt().enable("table").parse(written("markdown"))
    texts = [[(each.type, each.content) for each in token.children] for token in tokens if token.type == "inline"]
    assert texts.count([("text", HOSTILE)]) == 2
    assert "**2.00** (1.00 to 3.50)" in written("markdown")


def test_latex_runs_no_command_of_a_name():
    assert latex_text("\\input{x} 5% & $a_b$") == r"\textbackslash{}input\{x\} 5\% \& \$a\_b\$"
    assert [line.count(" & ") for line in written("latex").splitlines() if line.endswith("\\\\")] == [2] * 5
    assert r"\textbf{2.00} {\scriptsize(1.00--3.50)}" in written("latex")
