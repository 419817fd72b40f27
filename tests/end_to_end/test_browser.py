"""A real `mlflow server` on loopback, and the MLflow UI and the report in headless Chromium."""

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
from tests.tracking.test_mlflow import runs

FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A finished sweep, and the link that `sweeper ui` prints for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("served"))
        results = sweeper.run(write_toy(), "runner=inline")
        command = Command("ui")
    try:
        yield results, wait_for(lambda: re.search(r"http://\S+", command.err.read_text()))[0]
    finally:
        family = command.process.children(recursive=True)
        command.process.send_signal(signal.SIGINT)
    assert command.process.wait(60) == 0
    wait_for(lambda: not alive(family), 20)


def test_a_remote_server_is_written_to_without_leaking_its_credentials(served, toy, launch, cli, monkeypatch):
    host = urlsplit(served[1]).netloc
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://someone:hunter2@{host}")
    answer = launch(toy, "mlflow.enabled=true", "name=remote", "out=elsewhere")
    client, found = runs(f"http://{host}")
    (sweep,) = (run for run in found if run.info.run_name == answer.dir.name)
    assert [run.info.status for run in found] == ["FINISHED"] * 14
    assert "report.html" in {item.path for item in client.list_artifacts(sweep.info.run_id)}
    assert f"MLflow: http://{host}/#/experiments/{sweep.info.experiment_id}/runs" in answer.text
    assert "hunter2" not in answer.text
    (cell,) = (
        run for run in found if run.info.run_name == "depth=3" and run.info.experiment_id == sweep.info.experiment_id
    )
    assert f"/runs/{cell.info.run_id}?" in cli("ui", "elsewhere", "--cell", "1").json["url"]
    assert not Path("elsewhere/mlflow.db").exists()
    assert not [path for path in Path("elsewhere").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_sweep_is_found_expanded_and_compared(served):
    from playwright.sync_api import expect, sync_playwright

    answer, link = served
    shots = Path(os.environ.get("SCREENSHOTS", "."))
    expect.set_options(timeout=30_000)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(60_000)

        page.goto((answer.dir / "report.html").as_uri())
        expect(page.locator("#answer")).to_contain_text("depth=1 has the highest score")
        expect(page.locator("#findings + ul")).to_contain_text("depth=1 has the highest mean score")
        widths = page.eval_on_selector_all("img", "found => found.map(image => image.naturalWidth)")
        assert len(widths) == len(list(answer.dir.glob("figures/*.png"))) >= 3
        assert all(widths)
        expect(page.locator("#cell1")).to_be_hidden()
        page.locator("#paper a").last.click()
        expect(page.locator("#cell1 svg")).to_be_visible()
        page.screenshot(path=shots / "report.png", full_page=True)
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.set_viewport_size({"width": 1600, "height": 900})

        page.goto(link)

        def row(name):
            return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))

        expect(page.get_by_text("score_low", exact=True)).to_be_visible()
        for name in ("depth=1", "depth=3"):
            expect(row(name)).to_be_visible()
        page.screenshot(path=shots / "runs.png")
        page.locator("label:has(input[value=CHART])").click()
        expect(page.locator(".parcoords").get_by_text("depth", exact=True)).to_be_visible()
        page.screenshot(path=shots / "chart.png")
        page.locator("label:has(input[value=TABLE])").click()
        for name in ("depth=1", "depth=3"):
            row(name).get_by_role("checkbox").first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()
        for mean in answer.cells.score:
            expect(page.get_by_text(f"{mean:.3f}").first).to_be_attached()

        (sweep,) = (
            run for run in runs(f"http://{urlsplit(link).netloc}", "sweep")[1] if run.info.run_name == answer.dir.name
        )
        page.goto(link.replace("/runs?", f"/runs/{sweep.info.run_id}?").partition("&")[0])
        expect(page.get_by_text("depth=1 has the highest score").first).to_be_visible()
        page.screenshot(path=shots / "sweep.png")
