"""What earlier releases stored opens whole.

`format_1/` and `format_2/` were written by those releases. Never regenerate them: they stand for what users have.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sweeper
from sweeper import catalog
from sweeper.planning import dry_schedule, plan_sweep
from sweeper.store.folder import find_sweep
from sweeper.store.migration import upgrade_workspace
from sweeper.store.workspace import Workspace
from tests.conftest import markdown_columns, write

STORED = Path(__file__).parent
EXPECTED = json.loads((STORED / "format_2" / "expected.json").read_text())
WORKSPACE = Path("old/sweeps")

# This kills the migration of one copy of a workspace after another, each at its next operation on a file.
KILL_AT_EVERY_POINT = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from sweeper.store.migration import upgrade_workspace

for point in itertools.count():
    copy = Path(shutil.copytree("old", f"killed/{point}"))
    if os.fork() == 0:
        operations = itertools.count()

        def kill_at_point(event, arguments):
            if event in ("open", "os.utime", "os.rename", "os.remove") and next(operations) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(kill_at_point)
        upgrade_workspace(copy / "sweeps")
        os._exit(0)
    _, status = os.wait()
    if not os.WIFSIGNALED(status):
        sys.exit(os.WEXITSTATUS(status))
"""


def copy_stored(number):
    shutil.copytree(STORED / f"format_{number}", "old")


def contents(folder):
    """Return the content of each file below a folder, but for hidden ones."""
    files = [path for path in Path(folder).rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def formats(workspace):
    """Return the format numbers of a workspace's marker, specs and manifests."""
    paths = [workspace / "workspace.json", *workspace.glob("*/spec.yaml"), *workspace.glob("*/sweep.json")]
    return {catalog.read_yaml(path)["format"] for path in paths}


def test_a_workspace_of_format_1_opens_whole(launch):
    copy_stored(1)
    (folder,) = WORKSPACE.glob("stored-*")
    before = sweeper.load(folder)
    assert len(before.trials) == 12
    assert before.attachment(11, "extra")["x"].tolist() == [1, 2]
    again = launch("ablation=old/stored.yaml", "out=old/sweeps")
    assert again.dir != folder.resolve()  # Its search is run anew, beside the stored one.
    assert len(sweeper.load(folder).trials) == 12
    assert sweeper.load(folder).cells.equals(before.cells)
    assert formats(WORKSPACE) == {3}
    assert Path("old/stored.yaml").read_bytes() == (STORED / "format_1" / "stored.yaml").read_bytes()


def test_a_workspace_of_format_2_gives_the_same_tables_and_reruns_nothing_but_searches(launch, cli):
    """The first launch upgrades the workspace, so the others start from rewritten specs."""
    copy_stored(2)
    untuned = EXPECTED["auto"]
    for arguments in ([f"ablation={WORKSPACE / untuned['folder']}"], ["ablation=old/auto.yaml", "out=old/sweeps"]):
        again = launch(*arguments)
        assert (again.counts, again.dir.name) == ((0, len(untuned["keys"])), untuned["folder"])
    assert formats(WORKSPACE) == {3}
    for expected in EXPECTED.values():
        folder = WORKSPACE / expected["folder"]
        assert list(sweeper.load(folder).trials.key) == expected["keys"]
        cli("report", folder)
        assert (
            markdown_columns((folder / "table.md").read_text()).items() >= markdown_columns(expected["table"]).items()
        )


@pytest.mark.parametrize("number", [1, 2])
def test_a_read_only_copy_opens_and_is_not_written_to(number):
    copy_stored(number)
    folders = [path for path in Path("old").rglob("*") if path.is_dir()]
    try:
        for folder in folders:
            folder.chmod(0o555)
        for manifest in WORKSPACE.glob("*/sweep.json"):
            plan = plan_sweep([f"ablation={manifest.parent}"])
            assert sweeper.load(manifest.parent).complete
            assert dry_schedule(plan, fresh=False).done == (not plan.studies)
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert contents("old") == contents(STORED / f"format_{number}")


@pytest.mark.integration
def test_a_kill_at_any_point_loses_nothing_and_the_next_launch_finishes_the_job():
    copy_stored(1)
    subprocess.run([sys.executable, "-c", KILL_AT_EVERY_POINT], check=True)
    upgrade_workspace(WORKSPACE)
    workspaces = list(Path("killed").glob("*/sweeps"))
    assert {frozenset(formats(workspace)) for workspace in workspaces} == {
        frozenset({1}),
        frozenset({1, 3}),
        frozenset({3}),
    }
    for workspace in workspaces:
        folder = workspace / "stored-aa94755b"
        assert plan_sweep([f"ablation={folder}"]).studies
        assert len(sweeper.load(folder).trials) == 12
        with Workspace(workspace).held(folder):
            assert contents(workspace) == contents(WORKSPACE)


def test_the_latest_sweep_is_still_the_latest():
    copy_stored(2)
    latest = min(WORKSPACE.glob("*/sweep.json"))
    latest.touch()
    times = {path: path.stat().st_mtime_ns for path in WORKSPACE.glob("*/sweep.json")}
    upgrade_workspace(WORKSPACE)
    assert {path: path.stat().st_mtime_ns for path in times} == times
    assert find_sweep(None, WORKSPACE) == latest.parent.resolve()


def test_a_damaged_sweep_does_not_hold_up_the_others():
    copy_stored(2)
    damaged = write(WORKSPACE / EXPECTED["auto"]["folder"] / "spec.yaml", "format: 2\ngrid: [")
    upgrade_workspace(WORKSPACE)
    assert damaged.read_text() == "format: 2\ngrid: ["
    shutil.rmtree(damaged.parent)
    assert formats(WORKSPACE) == {3}


def test_a_workspace_is_left_as_it_is_while_another_launch_runs_in_it():
    shutil.copytree(STORED / "format_2", "stored")
    WORKSPACE.mkdir(parents=True)
    with Workspace(WORKSPACE).held(WORKSPACE / "running"):
        shutil.copytree("stored", "old", dirs_exist_ok=True)
        with Workspace(WORKSPACE).held(WORKSPACE / "second"):
            assert formats(WORKSPACE) == {1, 2}


def plan_format_1(text, *typed):
    write("s.yaml", f"format: 1\n{text}")
    return plan_sweep(["ablation=s.yaml", *typed])


def test_the_settings_of_a_search_by_trials_size_the_one_search(toy):
    search = "{trials: 7, width: 4, pruner: median, budget: null, space: {lr: {low: 1e-4, high: 1, log: true}}}"
    search = plan_format_1(f"defaults: [toy.yaml]\nsearch: {search}").spec.search
    assert (search.budget, search.width, search.pruner) == (7, 1, "hyperband")


def test_a_null_that_format_1_read_otherwise_is_refused(toy):
    with pytest.raises(sweeper.Refusal, match="change the line to `format: 3`"):
        plan_format_1("defaults: [toy.yaml]\nparams: {opt.lr: 1}\ngrid: {opt: [null, sgd]}")


def test_a_spec_of_a_later_release_is_refused_by_name():
    write("s.yaml", "format: 4")
    with pytest.raises(sweeper.Refusal, match=r"s\.yaml has format 4"):
        plan_sweep(["ablation=s.yaml"])
