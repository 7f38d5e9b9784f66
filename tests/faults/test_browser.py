"""The morning after, in headless Chromium: a local run failed, and `knuckleflow ui` is all that is up."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from knuckleflow.store.runs import read_runs

from processes import sockets, until

OWN_SERVER = {"PREFECT_API_URL": "", "PREFECT_API_AUTH_STRING": "", "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PREDICT = "predict/snapshots/m2/shaky/many"


@pytest.fixture
def page(program):
    flags = [*FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1400, "height": 1100})
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield page
        browser.close()


def test_a_failure_is_found_and_retried_in_the_ui(morning, calm, page, tmp_path):
    def run_number(number):
        runs = list(read_runs(lab.store / "runs/night"))
        return len(runs) == number and runs[0].record.ended and runs[0]

    lab, requested = morning, set()
    page.on("request", lambda request: requested.update(re.findall(r"^\w+://([^/:]+)", request.url)))
    lab.amend("retries: 1", "retries: 0")
    lab.faults("shaky batch", "raise")
    lab.finish(lab.command("run", "study.yaml", "--force", "predict", **OWN_SERVER), status=1)
    failed = run_number(2)
    lab.faults()
    ui = lab.command("ui", "--no-browser", output="ui", **OWN_SERVER)
    address = until(lambda: re.search(r"http://\S+", (lab.folder / "ui").read_text()), ui)[0]

    page.goto(f"{address}/runs")
    page.get_by_role("link", name=f"night/{failed.name}").first.click()
    page.get_by_role("tab", name="Task Runs").click()
    for stage in ("train/snapshots/m2/steady", "fuse/snapshots/m2/wbf/many", "report"):
        expect(page.get_by_role("link", name=stage, exact=True)).to_be_visible()
    page.screenshot(path=tmp_path / "stages.png")
    page.get_by_role("link", name=f"{PREDICT} (1 of 2)").click()
    for text in ("OSError: the file server <b>blinked</b>", "the mount looks stale"):
        expect(page.get_by_text(text).first).to_be_visible()
    page.screenshot(path=tmp_path / "error.png")

    page.goto(f"{address}/runs/flow-run/{failed.record.flow_run}")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("box-form").click()
    figure = next(row["mean_iou"] for row in calm.tables[0] if row["detector"] == "steady")
    expect(page.get_by_role("row", name="steady")).to_contain_text(f"{figure:.3f}")
    page.screenshot(path=tmp_path / "table.png")

    page.go_back()
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Retry").click()
    page.get_by_role("button", name="Retry").click()
    retried = until(lambda: run_number(3), ui)
    assert (retried.record.flow_run, retried.record.attempt, retried.night) == (failed.record.flow_run, 2, failed.name)
    assert (lab.computed, lab.tables) == ({PREDICT: 300}, calm.tables)  # What was forced already is not forced again.
    page.reload()
    expect(page.get_by_text("Completed", exact=True).first).to_be_visible()
    page.screenshot(path=tmp_path / "retried.png")

    page.get_by_role("link", name="on-demand").click()
    page.wait_for_url("**/deployments/deployment/**")
    page.goto(f"{page.url.partition('?')[0]}/run")
    page.get_by_role("button", name="Add item").nth(1).click()
    page.locator("textarea").last.fill("evaluate/*/steady")
    page.get_by_role("button", name="Submit").click()
    assert until(lambda: run_number(4), ui).record.request["force"] == ["evaluate/*/steady"]
    assert lab.computed.keys() == {"evaluate/snapshots/m2/steady/many"}
    assert requested == sockets([ui]) == {"127.0.0.1"}
