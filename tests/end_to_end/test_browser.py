"""The server that `sweeper ui` starts on loopback, and the MLflow UI and the report in headless Chromium."""

import os
import re
import shutil
import signal
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import sweeper
from tests.conftest import write_toy
from tests.processes import Command, alive, wait_for
from tests.tracking.runs import Runs

pytestmark = pytest.mark.integration

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Return the results of a finished sweep, whose runs are in its workspace's MLflow database."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("served"))
        return sweeper.run(write_toy(), "runner=inline")


@pytest.fixture(scope="module")
def link(results):
    """Run `sweeper ui`, and yield the link that it prints. Afterwards Ctrl-C must end it and all its processes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(results.dir.parents[1])
        ui = Command("ui")
    try:
        yield wait_for(lambda: re.search(r"http://\S+", ui.err.read_text()))[0]
    finally:
        server_processes = ui.process.children(recursive=True)
        ui.process.send_signal(signal.SIGINT)
    assert ui.process.wait(60) == 0
    wait_for(lambda: not alive(server_processes), 20)


@pytest.fixture(scope="module")
def page():
    """Yield a page in a Chromium that can reach only loopback. One page for all tests keeps its cache warm."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1600, "height": 900}, reduced_motion="reduce")
        page.set_default_timeout(60_000)
        yield page


def screenshot(page, name, **options):
    """Save a picture of the page, if the variable SCREENSHOTS names a folder for it."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, name), **options)


def the_run_named(name, candidates):
    """Return the only one of the MLflow runs that has this name."""
    (run,) = (run for run in candidates if run.info.run_name == name)
    return run


def test_a_remote_server_is_written_to_without_leaking_its_credentials(link, toy, launch, cli, monkeypatch):
    host = urlsplit(link).netloc
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://someone:hunter2@{host}")
    answer = launch(toy, "mlflow.enabled=true", "name=remote", "out=elsewhere")

    runs = Runs(f"http://{host}")
    assert runs.statuses() == ["FINISHED"] * 14  # 7 of this sweep, and 7 that were there
    sweep = the_run_named(answer.dir.name, runs.all)
    experiment = sweep.info.experiment_id
    assert "report.html" in runs.artifacts(sweep)
    assert f"MLflow: http://{host}/#/experiments/{experiment}/runs" in answer.text
    cell = the_run_named("depth=3", [run for run in runs.all if run.info.experiment_id == experiment])
    assert f"/runs/{cell.info.run_id}?" in cli("ui", "elsewhere", "--cell", "1").json["url"]
    assert not Path("elsewhere/mlflow.db").exists()

    assert "hunter2" not in answer.text
    files = [path for path in Path("elsewhere").rglob("*") if path.is_file()]
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


def test_the_report_shows_its_findings_and_figures_and_fits_a_phone(results, page):
    from playwright.sync_api import expect

    page.goto((results.dir / "report.html").as_uri())
    expect(page.locator("#answer")).to_contain_text("better with depth 1 than with depth 3")
    expect(page.locator("#findings + ul")).to_contain_text("depth 1 has the best mean score")

    image_widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(image_widths) == len(list(results.dir.glob("figures/*.png"))) >= 3
    assert all(image_widths)

    page.locator("#paper th").first.click()
    expect(page.locator("#paper tbody td").first).to_have_text("3")
    page.locator("#paper th").first.click()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy the LaTeX").click()
    expect(page.locator("#copied")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == (results.dir / "table.tex").read_text()

    expect(page.locator("#cell1")).to_be_hidden()
    page.locator("#paper a").last.click()
    expect(page.locator("#cell1 svg")).to_be_visible()
    screenshot(page, "report.png", full_page=True)

    desktop = page.viewport_size
    page.set_viewport_size({"width": 375, "height": 700})
    page_width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(desktop)
    assert page_width <= 375


def test_the_link_shows_the_cells_which_can_be_charted_and_compared(results, link, page):
    from playwright.sync_api import expect

    page.goto(link)
    rows = [page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)) for name in ("depth=1", "depth=3")]
    expect(page.get_by_text("score_low", exact=True)).to_be_visible()
    for row in rows:
        expect(row).to_be_visible()
    screenshot(page, "runs.png")

    page.locator("label:has(input[value=CHART])").click()
    expect(page.locator(".parcoords").get_by_text("depth", exact=True)).to_be_visible()
    screenshot(page, "chart.png")

    page.locator("label:has(input[value=TABLE])").click()
    for row in rows:
        row.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()
    for mean in results.cells.score:
        expect(page.get_by_text(f"{mean:.3f}").first).to_be_attached()


def test_the_sweeps_run_states_the_answer(results, link, page):
    from playwright.sync_api import expect

    runs = Runs(f"http://{urlsplit(link).netloc}")
    sweep = the_run_named(results.dir.name, runs.at("sweep"))
    link_without_filters = link.partition("&")[0]
    page.goto(link_without_filters.replace("/runs?", f"/runs/{sweep.info.run_id}?"))
    expect(page.get_by_text("better with depth 1 than with depth 3").first).to_be_visible()
    screenshot(page, "sweep.png")
