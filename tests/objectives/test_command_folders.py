"""Each trial of a command has a folder of its own, and what final trials wrote is kept."""

import json
import os
import pickle
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import sweeper
from sweeper import storage
from sweeper.cluster.staging import stage
from sweeper.execution.running import execute, send_nowhere
from sweeper.objectives.command import tree
from sweeper.planning import plan_sweep
from sweeper.records import Slot
from tests.conftest import write
from tests.processes import alive, wait_for


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """Return a folder that scripts know as $ELSEWHERE, and that no command names."""
    folder = tmp_path_factory.mktemp("elsewhere")
    monkeypatch.setenv("ELSEWHERE", str(folder))
    return folder


def means(answer, name="score"):
    return [cell["metrics"][name]["mean"] for cell in answer.json["cells"]]


def files(folder="."):
    """Return the content of each file outside the workspace."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and "sweeps" not in path.parts)
    return {str(path): path.read_bytes() for path in paths}


def test_no_trial_sees_what_another_wrote_and_the_users_files_stay(launch, here, elsewhere):
    write("best.pt", "100")
    write("old/gone.txt", "10")
    write("outputs/count.txt", "1000")
    write("project/data.txt", "")
    (elsewhere / "log.txt").write_text("0")
    write(
        "project/run.sh",
        """
        set -e
        [ ! -e last.txt ] && [ ! -e ../new ] && [ ! -e "$3" ] && [ "$PWD" -ef . ]
        echo "score=$(( $1 + $(cat ../best.pt) + $(cat ../old/gone.txt) + $(cat ../outputs/count.txt) + $(cat "$2") ))"
        for file in last.txt ../best.pt ../outputs/count.txt ../new "$2" "$3"; do echo "$1" >"$file"; done
        rm -r ../old data.txt
        """,
    )
    before = files(), files(elsewhere)
    command = f"command=sh run.sh {{x}} {elsewhere}/log.txt {elsewhere}/new.txt"
    assert means(launch(command, "command.cwd=project", "x=1,2,3", "seeds=1")) == [1111, 1112, 1113]
    assert (files(), files(elsewhere)) == before
    assert sweeper.load().attachment(2, "files/last.txt").read_text() == "3\n"
    assert sweeper.load().attachment(2, f"outside{here}/best.pt").read_text() == "3\n"


def test_trials_see_the_project_as_it_was_at_launch(launch, here, elsewhere):
    write("scale.txt", "1")
    (elsewhere / "edit.sh").write_text(f"echo 7 >{here}/scale.txt; echo 5 >{here}/extra.txt; : >{elsewhere}/edit.sh")
    write("run.sh", 'sh "$ELSEWHERE/edit.sh"; echo "score=$(( $(cat scale.txt) * $1 + $(cat extra.txt || echo 0) ))"')
    assert means(launch("command=sh run.sh {x}", "x=1,2", "seeds=1")) == [1, 2]
    assert means(launch("command=sh run.sh {x}", "x=1,2", "seeds=1")) == [12, 19]


def test_a_large_folder_is_linked_and_a_change_to_it_stops_the_sweep(launch, monkeypatch):
    monkeypatch.setattr(tree, "MAX_COPIED_FILES", 20)
    for number in range(30):
        write(f"data/images/{number}.png", "1")
    write("run.sh", '[ -L data/images ] && echo "$1" >"data/$1" && echo "score=$(cat data/images/3.png)"')
    assert means(launch("command=sh run.sh cache.pt", "seeds=2")) == [1]
    answer = launch("command=sh run.sh images/3.png", "seeds=2", expect=1)
    assert "data/images/3.png changed while the sweep ran" in answer.text
    assert answer.counts == (0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs leases")
def test_a_model_too_large_to_copy_is_not_overwritten(launch, monkeypatch):
    monkeypatch.setattr(tree, "MAX_COPIED_BYTES", 1000)
    write("best.pt", "w" * 2000)
    assert "best.pt was about to be overwritten" in launch("command=sh -c 'echo 1 >best.pt'", expect=1).text
    assert Path("best.pt").read_text() == "w" * 2000


def test_writing_into_the_project_by_its_whole_path_stops_the_sweep_unless_that_is_shared(launch, here):
    Path("cache").mkdir()
    write("run.sh", f"echo $1 >{here}/cache/model.txt; echo score=1")
    words = ("command=sh run.sh {x}", "x=1,2", "seeds=1")
    assert f"{here}/cache/model.txt changed while trials ran" in launch(*words, expect=1).text
    assert launch(*words, "command.shared=cache").counts == (2, 0)
    assert launch(*words, "command.shared=cache").counts == (0, 2)


def test_each_cells_best_outlasts_keep_gb_and_the_winner_is_exported(launch, cli):
    write(
        "run.sh",
        'mkdir out; (echo "$1 $2"; head -c 300000 /dev/zero) >out/model.bin; echo "val_acc=$(( $1 + $2 % 2 ))"',
    )
    answer = launch("command=sh run.sh {x} {seed}", "x=1,2", "seeds=3", "metric=val_acc", "keep.gb=0.0001")
    assert sorted(path.read_bytes()[:3] for path in Path("sweeps").rglob("model.bin")) == [b"1 1", b"2 1"]
    assert "were deleted from the trials cell0-seed0, cell1-seed0, cell0-seed2, cell1-seed2" in answer.text
    assert cli("export", "--to", "winner").json["seed"] == 1
    assert Path("winner/out/model.bin").read_bytes()[:3] == b"2 1"
    write("printed.txt", answer.text)
    write("answer.json", json.dumps(answer.json))
    assert launch(f"ablation={answer.dir}").counts == (0, 6)


RESUMING = """
done=$(cat last.txt 2>/dev/null || echo 0)
{start}
for epoch in $(seq $((done + 1)) 9); do
    total=$(( ${{total:-0}} + 1 ))
    echo "$epoch $total" >state.txt; echo $epoch >last.txt
    echo "$SWEEPER_ROLE $1 $epoch" >>"$ELSEWHERE/epochs"
    echo "epoch $epoch score=$total$1"
    if [ $epoch = 3 ] && pid=$(cat "$ELSEWHERE/pid") && rm "$ELSEWHERE/pid"; then kill -INT $pid; sleep 30; fi
    [ "$SWEEPER_ROLE" = search ] && [ $epoch = 1 -o $epoch = 3 ] && sleep 0.3
done
true
"""
GOES_ON = "total=$done"


@pytest.mark.parametrize(
    ("start", "epochs_paid"),
    [
        (GOES_ON, 9),
        ("total=$done; done=0", None),  # It trains all epochs again from the weights that it finds.
        ("mkdir out || exit 1", 12),
        ("[ $done = 0 ] || { echo score=$done$1; exit; }", 12),  # It only tests a model that it finds.
    ],
)
def test_an_interrupted_trial_goes_on_if_its_script_can_and_starts_clean_if_not(launch, elsewhere, start, epochs_paid):
    write("run.sh", RESUMING.format(start=start))
    (elsewhere / "pid").write_text(str(os.getpid()))
    words = ("command=sh run.sh 0", "metric=score", "seeds=1")
    launch(*words, expect=130)
    assert means(launch(*words)) == [90]
    assert sweeper.load().trials.steps_reported.tolist() == [9]
    if epochs_paid:
        assert len((elsewhere / "epochs").read_text().splitlines()) == epochs_paid
    assert not Path("last.txt").exists()


def test_a_script_that_only_tests_a_model_that_it_finds_is_not_given_half_a_training(launch, elsewhere):
    training = RESUMING.format(start="").replace("score=", "loss=")
    write("run.sh", f"if [ ! -e last.txt ]; then {training} fi; echo score=$(cat last.txt)")
    (elsewhere / "pid").write_text(str(os.getpid()))
    launch("command=sh run.sh 0", "metric=score", "seeds=1", expect=130)
    assert means(launch("command=sh run.sh 0", "metric=score", "seeds=1")) == [9]


def test_a_paused_trial_pays_for_no_epoch_twice(launch, elsewhere):
    write("run.sh", RESUMING.format(start=GOES_ON).replace("$SWEEPER_ROLE $1", "$SWEEPER_ROLE $SWEEPER_SEED $1"))
    answer = launch(
        "command=sh run.sh .{x}", "x=int(interval(100000,999999))", "search.budget=4", "metric=score", "seeds=1"
    )
    assert answer.json["trials"]["pruned"]
    epochs = (elsewhere / "epochs").read_text().splitlines()
    assert len(epochs) == len(set(epochs))
    assert 9 < means(answer)[0] < 10


def test_a_killed_launch_leaves_no_script_running_and_loses_no_checkpoint(start, launch, elsewhere):
    script = RESUMING.format(start=GOES_ON).replace("kill -INT", 'echo $$ >"$ELSEWHERE/script"; sleep 0.3; kill -KILL')
    write("run.sh", script)
    words = ("command=sh run.sh 0", "metric=score", "seeds=1")
    running = start("launch", "runner=inline", "mlflow.enabled=false", *words)
    (elsewhere / "pid").write_text(str(running.process.pid))
    running.process.wait(120)
    with suppress(psutil.NoSuchProcess):
        shell = psutil.Process(int((elsewhere / "script").read_text()))
        wait_for(lambda: not alive([shell]), 30)
    assert means(launch(*words)) == [90]
    assert len((elsewhere / "epochs").read_text().splitlines()) == 9


def test_trials_at_once_test_their_own_models(on_ray):
    write("best.pt", "9")
    write("run.sh", 'echo $1 >best.pt; sleep 1; echo "score=$(cat best.pt)"')
    assert means(on_ray("command=sh run.sh {x}", "x=1,2", "seeds=2", "resources.cpus=1")) == [1, 2]
    assert Path("best.pt").read_text() == "9"


def test_a_machine_without_the_project_runs_it_from_what_is_sent(here, elsewhere, monkeypatch):
    monkeypatch.setattr(tree, "MAX_COPIED_BYTES", 200)
    write("project/.hidden", "1")
    write("project/data/large.txt", "20" + " " * 300)
    write("project/run.sh", 'echo "score=$(( $(cat .hidden) + $(cat data/large.txt) + $(cat $1) ))"')
    command = f"command=sh run.sh {write('beside.txt', '300')}"
    plan = plan_sweep([command, "command.cwd=project"])
    spec = plan.cells[0].base.trial(Slot(0, "final", 0), 0, {})
    spec.files = dict(spec.files)
    for name, path in spec.files.items():
        spec.files[name] = storage.below(elsewhere, path)
        for member in storage.members(path) or [path]:
            storage.write(storage.below(elsewhere, member), member.read_bytes())
    shutil.rmtree("project")
    Path("beside.txt").unlink()
    objective = pickle.loads(pickle.dumps(plan.source)).load()
    assert execute(objective, spec, send_nowhere, {}).metrics == {"score": 321}


def test_a_submitted_job_has_the_project_without_its_credentials(here, elsewhere, monkeypatch):
    for name in ("fit/run.py", "data/table.txt", "secrets.yaml", ".env"):
        write(name, "")
    stage(plan_sweep([f"command=python {here}/fit/run.py", "api_key=made-up-4711"]), elsewhere)
    assert set(files(elsewhere / "project")) == {
        f"{elsewhere}/project/{name}" for name in ("fit/run.py", "data/table.txt", ".here")
    }
    assert "made-up" not in (elsewhere / "spec.yaml").read_text()
    monkeypatch.setenv("API_KEY", "given-there-0815")
    command = plan_sweep([f"ablation={elsewhere}/spec.yaml"]).source.command
    assert (command.folder, command.program.template.words) == (elsewhere / "project", ["python", "./fit/run.py"])


def test_an_export_keeps_labels_about_passwords_and_names_the_files_that_held_a_credential(launch, cli):
    write("labels.json", '{"forgot_password": "reset_password"}')
    write("settings.yaml", "db_password: made-up-2718")
    write("run.sh", "cp labels.json model.json; cp settings.yaml used.yaml; echo acc=1")
    launch("command=sh run.sh", "seeds=1")
    assert "asterisks in files/used.yaml." in cli("export", "--to", "winner").text
    assert Path("winner/model.json").read_text() == Path("labels.json").read_text()
    assert "made-up-2718" not in Path("winner/used.yaml").read_text()


def test_an_export_replaces_the_earlier_one_and_leaves_the_users_files(launch, cli):
    write("run.sh", "echo weights >model_$1.pt; echo acc=$1")
    write("predict.py", 'open("winner/model_2.pt")')
    for x in (1, 2):
        answer = launch("command=sh run.sh {x}", f"x={x}", "seeds=1")
        cli("export", answer.dir, "--to", "winner")
        write("winner/mine.txt", "notes")
    assert sorted(path.name for path in Path("winner").iterdir()) == ["mine.txt", "model_2.pt", "trial.json"]

    again = launch("command=sh run.sh {x}", "x=2", "seeds=1")  # The code names the export, so its new model counts.
    cli("export", again.dir, "--to", "winner")
    assert launch("command=sh run.sh {x}", "x=2", "seeds=1").counts == (0, 1)
