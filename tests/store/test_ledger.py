"""What a workspace reuses, and how it stands up to damage, moves and several launches at once."""

import json
import os
import shutil
from pathlib import Path

import pytest

import sweeper
from sweeper.store.workspace import Workspace
from tests.conftest import calls, write
from tests.tracking.runs import local_runs

CLOCK = "import time\ndef train(params, trial):\n    return {'score': time.time_ns() % 10**9}\n"


def test_only_additions_run(toy, launch):
    first = launch(toy)
    assert first.counts == (4, 0)
    again = launch(toy)
    assert (again.counts, again.dir, again.json["cells"]) == ((0, 4), first.dir, first.json["cells"])
    assert launch(toy, "depth=1,2,3").counts == (2, 4)
    assert launch(toy, "seeds=3").counts == (2, 4)
    assert launch(toy, "seeds=4", "--dry-run").json["trials"]["to_run"] == 2
    assert len(calls()) == 8


def test_the_stored_spec_is_the_same_sweep(toy, launch, monkeypatch):
    first = launch(toy, "lr=tag(log,interval(1e-4,1))", "search.trials=3", "search.repeats=1", "out=else where")
    monkeypatch.chdir(first.dir)
    again = launch("ablation=spec.yaml")
    assert (again.dir, again.counts) == (first.dir, (0, 12))  # 8 of the searches, and 4 final


def test_fresh_reruns_without_altering_other_sweeps(launch):
    write("clock.py", CLOCK)

    def scores(name, *more):
        answer = launch("objective=clock.py:train", "x=1,2", "seeds=1", f"name={name}", *more)
        return [cell["metrics"]["score"]["mean"] for cell in answer.json["cells"]]

    old = scores("a")
    assert scores("b") == old
    new = scores("b", "--fresh")
    assert set(new).isdisjoint(old)
    assert (scores("a"), scores("b"), scores("c")) == (old, new, new)


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:50], lambda text: "", lambda text: text.replace('"seed": ', '"seed": 1')],
    ids=["cut short", "emptied", "altered"],
)
def test_only_a_damaged_record_is_redone(toy, launch, damage):
    first = launch(toy)
    record = next(path for path in Path("sweeps/ledger").rglob("*.json") if '"seed": 1' in path.read_text())
    record.write_text(damage(record.read_text()))
    again = launch(toy)
    assert (again.counts, again.json["cells"]) == ((1, 3), first.json["cells"])
    assert f"{record.name} is damaged" in again.text


def test_any_damaged_file_of_a_workspace_is_mended(toy, launch):
    search = (toy, "lr=tag(log,interval(1e-4,1))", "search.trials=5", "depth=1")
    first = launch(*search)
    for path in [path for path in Path("sweeps").rglob("*") if path.is_file()]:
        path.write_bytes(path.read_bytes()[:7])
        assert launch(*search).json["cells"] == first.json["cells"], path
    assert "<h2" in (first.dir / "report.html").read_text()


@pytest.mark.parametrize("pattern", ["workspace.json", "ledger/0/trials/*/*.json"])
def test_a_newer_format_is_refused_by_name(toy, launch, pattern):
    launch(toy)
    path = next(Path("sweeps").glob(pattern))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert f"{path.name} has format 99" in launch(toy, expect=2).text


def test_a_moved_workspace_opens(toy, launch):
    launch(toy)
    shutil.move("sweeps", "moved é")
    assert launch(toy, "out=moved é").counts == (0, 4)
    assert len(sweeper.load("moved é").trials) == 4


def test_a_second_launch_of_a_sweep_is_told_who_holds_it(toy, launch, here):
    folder = launch(toy, "--dry-run").dir
    with Workspace(here / "sweeps").held(folder):
        assert f"is held by process {os.getpid()}" in launch(toy, expect=2).text
        assert launch(toy, "name=other").counts == (4, 0)
    assert launch(toy).counts == (0, 4)


def test_launches_that_share_a_workspace_agree_on_every_record(start, launch):
    """Both wait in their first trial until the other is there, and the scores are clock readings."""
    write(
        "meet.py",
        """
        import glob, os, time
        def train(params, trial):
            open(f"arrived-{os.getpid()}", "w").close()
            while len(glob.glob("arrived-*")) < 2:
                time.sleep(0.01)
            now = time.time_ns() % 10**9
            trial.attach("clock", now)
            return {"score": now}
        """,
    )
    words = ("objective=meet.py:train", "metric=score", "x=range(4)", "lr=interval(0,1)", "search.trials=2", "seeds=3")
    commands = [start("launch", *words, "runner=inline", f"name={name}") for name in "ab"]
    answers = [command.answer() for command in commands]
    assert answers[0].json["cells"] == answers[1].json["cells"]
    again = launch(*words, "name=c")
    assert (again.counts[0], again.json["cells"]) == (0, answers[0].json["cells"])
    results = sweeper.load(answers[1].dir)
    assert [results.attachment(row, "clock") for row in results.trials.index] == results.trials.score.tolist()
    assert local_runs().statuses() == ["FINISHED"] * 2 * (1 + 4 + len(results.trials))
    assert not any("not up to date" in answer.text for answer in answers)
