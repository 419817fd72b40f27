"""Trials on Ray Tune: their results, their actors, and workers that are lost."""

import os
from pathlib import Path

import pytest

import sweeper
from tests.conftest import calls, write
from tests.fewshot.conftest import tiny_params

pytestmark = pytest.mark.integration


def history(answer):
    """Return a sweep's trials without their times."""
    return sweeper.load(answer.dir).trials.drop(columns="seconds")


def test_a_pruned_search_is_the_same_inline_and_on_ray(launch, on_ray, tiny):
    words = [f"{key}={value}" for key, value in tiny_params(tiny, "bica").items()]
    words += ["search=lr_steps", "search.trials=6", "search.width=2"]
    words += ["train.epochs=4", "train.batches=2", "eval.batches=3"]
    words += ["seeds=2", "resources.cpus=1", "mlflow.enabled=false"]
    inline = launch(*words, "out=inline")
    assert inline.json["trials"]["pruned"]
    for parallel in (1, 2):
        assert history(on_ray(*words, f"resources.parallel={parallel}", f"out=ray{parallel}")).equals(history(inline))


def test_brief_trials_do_not_keep_a_lost_worker_from_being_replaced(on_ray):
    write(
        "brief.py",
        """
import glob, os, time

def train(params, trial):
    open(f"worker-{os.environ['SWEEPER_WORKER']}", "w").close()
    if len(glob.glob("worker-*")) == 2 and not os.path.exists("died"):
        os.mkdir("died")
        os.kill(int(os.environ["SWEEPER_WORKER"]), 9)
        time.sleep(60)
    time.sleep(0.2 * (len(glob.glob("worker-*")) < 3))
    return {"score": 1}
""",
    )
    words = ["objective=brief.py:train", "seeds=200", "resources.cpus=1", "resources.parallel=2"]
    assert on_ray(*words).counts == (200, 0)
    assert len(list(Path().glob("worker-*"))) == 3


def test_brief_trials_each_run_once_around_a_slow_one_a_failure_and_a_death(on_ray):
    write(
        "many.py",
        """
        import os, time

        def train(params, trial):
            print(trial.seed, file=open("calls.txt", "a"))
            time.sleep(trial.seed == 30)
            assert trial.seed != 60
            if trial.seed == 90 and not os.path.exists("died"):
                os.mkdir("died")
                os.kill(int(os.environ["SWEEPER_WORKER"]), 9)
                time.sleep(60)
            return {"score": trial.seed}
        """,
    )
    answer = on_ray("objective=many.py:train", "seeds=100", "resources.cpus=1", expect=1)
    assert sweeper.load(answer.dir).trials.score.dropna().tolist() == [*range(60), *range(61, 100)]
    assert calls().count("90") == 2
    assert len(calls()) == 101


def test_a_node_that_ray_finds_low_on_memory_fails_its_trials_by_that_name(start, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.0001")
    monkeypatch.setenv("RAY_memory_monitor_refresh_ms", "15000")  # by when the trial runs
    write("slow.py", "import time\ndef train(p, t):\n    time.sleep(600)\n")
    words = ["objective=slow.py:train", "seeds=1", "trial.retries=0", "mlflow.enabled=false"]
    answer = start("launch", *words).answer(expect=1)
    assert "its node ran low on memory" in answer.text
    assert "Traceback" not in answer.text
    assert "memory" in next((answer.dir / "logs").iterdir()).read_text().split("\n\n", 1)[1]


@pytest.mark.slow
def test_a_trial_that_fills_its_node_costs_its_neighbour_no_retry(start, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.0001")
    monkeypatch.setenv("RAY_memory_monitor_refresh_ms", "45000")  # by when both trials run
    write(
        "neighbours.py",
        """
        import time

        def train(params, trial):
            held = b"x" * params["mb"] * 10**6
            if held or not trial.restore():
                trial.save(True)
                time.sleep(600)
            return {"score": 1}
        """,
    )
    words = ["objective=neighbours.py:train", "mb=0,300", "seeds=1", "trial.retries=0", "resources.cpus=1"]
    answer = start("launch", *words, "mlflow.enabled=false").answer(expect=1, seconds=400)
    assert sweeper.load(answer.dir).trials.state.tolist() == ["complete", "failed"]
    assert "the largest with fewer others beside it" in answer.text


def test_a_library_that_a_function_imports_is_loaded_once_unless_the_environment_is_touched(on_ray):
    for name, line, expected in (("plain", "pass", 1), ("careful", "os.environ['X'] = '1'", 0)):
        body = f"    {line}\n    loaded = 'scipy.signal' in sys.modules\n    import scipy.signal\n"
        write(f"{name}.py", f"import os, sys\ndef train(p, t):\n{body}    return {{'score': loaded}}\n")
        assert on_ray(f"objective={name}.py:train", "seeds=1").json["cells"][0]["metrics"]["score"]["mean"] == expected


def test_idle_actors_are_kept_while_a_study_waits_for_its_slowest_trial(on_ray):
    write(
        "uneven.py",
        """
        import glob, os, time

        def train(params, trial):
            open(f"worker-{os.environ['SWEEPER_WORKER']}", "w").close()
            while os.path.exists("began") and len(glob.glob("worker-*")) < 2:  # a study's first trial runs alone
                time.sleep(0.05)
            open("began", "w").close()
            time.sleep(0.3 * params["x"])
            return {"score": params["x"]}
        """,
    )
    words = ["objective=uneven.py:train", "metric=score", "x=interval(0,1)", "search.trials=8", "search.width=2"]
    assert on_ray(*words, "seeds=4", "resources.cpus=1").counts == (12, 0)
    assert len(list(Path().glob("worker-*"))) == 2


def test_starting_ray_leaves_breakpoint_to_the_programs_own_debugger(shared_ray):
    assert "ray." not in os.environ.get("PYTHONBREAKPOINT", "")
