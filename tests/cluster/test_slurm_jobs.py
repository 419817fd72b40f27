"""What worker jobs ask a queue for, when they are submitted and cancelled, and whom their end is blamed on."""

import math
from dataclasses import replace

import pytest

from sweeper.cluster.slurm import jobs as job_rules
from sweeper.cluster.slurm import sizing, worker
from sweeper.cluster.slurm.commands import SlurmError
from sweeper.cluster.slurm.jobs import WorkerJobs
from sweeper.errors import Refusal
from sweeper.execution import losses
from sweeper.execution.losses import Attempt, Losses
from sweeper.execution.resources import Node
from sweeper.planning import plan_sweep
from sweeper.records import Point, Slot, TrialResult
from tests.conftest import write

SINFO = """\
cpu*|c1|64|256000|(null)|2-00:00:00
gpu|g1|32|512000|gpu:a100:4(S:0-1),shard:8|4:00:00
gpu|g2|12|64000|gpu:4|4:00:00
bare|b1|2|1|(null)|infinite
"""


def options_for(*words, code="import torch", **slurm):
    """Return the options with which an objective's worker jobs are submitted."""
    write("own.py", f"def train(params, trial):\n    {code}\n")
    plan = plan_sweep(["objective=own.py:train", "cluster=slurm", *words])
    plan = replace(plan, spec=plan.spec.model_copy(update={"slurm": plan.spec.slurm.model_copy(update=slurm)}))
    return sizing.size_for(plan, sizing.read_partition(SINFO, plan.spec.slurm.partition)).options


def test_a_job_is_one_trials_part_of_a_node():
    assert options_for() == {"partition": "cpu", "time": 1440, "cpus-per-task": 1, "mem": "4000M"}
    on_gpu = {"partition": "gpu", "time": 240, "gres": "gpu:1", "cpus-per-task": 3, "mem": "16000M"}
    assert options_for(partition="gpu") == on_gpu
    assert options_for("resources.gpus=2", partition="gpu")["gres"] == "gpu:2"
    assert options_for("resources.memory_gb=100", partition="gpu")["mem"] == "96321M"  # 101 GB
    assert "gres" not in options_for(partition="gpu", code="import sklearn")
    assert options_for(partition="bare", time="90m") == {"partition": "bare", "time": 90, "cpus-per-task": 1}


def test_the_users_options_have_the_last_word():
    own = {"gpus_per_node": "a100:2", "mem-per-cpu": "2G", "account": "lab", "exclusive": True, "qos": None}
    expected = {"gpus-per-node": "a100:2", "mem-per-cpu": "2G", "account": "lab", "exclusive": True}
    assert options_for(partition="gpu", options=own) == {"partition": "gpu", "time": 240, **expected}


@pytest.mark.parametrize(
    ("words", "slurm", "message"),
    [
        ((), {"partition": "gpus"}, "Did you mean gpu?"),
        ((), {"partition": "gpu", "time": "5h"}, "allows 240m"),
        ((), {"time": "soon"}, "such as 4h"),
        (("resources.gpus=1",), {}, "In the partition cpu, resources.gpus=1, but no node has more than 0"),
        (("resources.cpus=4",), {"options": {"cpus-per-task": 2}}, "does not fit into a worker job"),
        ((), {"options": {"job-name": "mine"}}, "cannot be set"),
        ((), {"options": {"time": 5}}, "set slurm.time"),
    ],
)
def test_a_job_that_could_not_work_is_refused(words, slurm, message):
    with pytest.raises(Refusal, match=message):
        options_for(*words, **slurm)


def test_times_are_read_as_slurm_reads_them():
    texts = {"90": 90, "2:30": 3, "1:30:00": 90, "2-12": 3600, "1-00:30": 1470, "1h30m": 90, "infinite": None}
    assert {text: sizing.minutes_in(text) for text in texts} == texts


def test_a_worker_offers_what_its_job_was_given(monkeypatch):
    granted = {"SLURM_CPUS_PER_TASK": "6", "SLURM_MEM_PER_CPU": "1000", "CUDA_VISIBLE_DEVICES": "2,3"}
    for name, value in granted.items():
        monkeypatch.setenv(name, value)
    assert worker.granted(Node(1, 1, math.inf), least_gb=0) == Node(6, 2, pytest.approx(5.29, abs=0.01))


class Queue:
    """A queue whose jobs change state only when a test says so, with a clock of its own."""

    def __init__(self, most):
        self.now = 0.0
        self.state = {}
        self.refuses = False
        self.jobs = WorkerJobs(self, most, lambda: self.now)

    def submit(self):
        if self.refuses:
            raise SlurmError("QOSMaxSubmitJobPerUserLimit")
        self.state[str(len(self.state))] = "PENDING"
        return str(len(self.state) - 1)

    def states(self):
        return {job: (state, "None") for job, state in self.state.items()}

    def cancel(self, job_ids):
        self.state |= dict.fromkeys(job_ids, "CANCELLED")

    def last_words(self, job_id):
        return "No module named ray"

    def after(self, seconds, want, joined="", busy=""):
        """Let time pass and update. Return the first letter of each job's state."""
        self.now += seconds
        self.state |= {job: "RUNNING" for job in joined if self.state[job] == "PENDING"}
        self.jobs.want(want, set(joined), set(busy))
        self.jobs.update()
        return "".join(state[0] for state in self.state.values())


def test_jobs_follow_the_trials_up_to_a_limit_and_idle_ones_are_given_back():
    queue = Queue(most=3)
    assert queue.after(0, want=0) == ""
    assert queue.after(1, want=9) == "PPP"
    assert queue.after(1, want=1, joined="12", busy="2") == "PRR"
    assert queue.after(job_rules.IDLE_SECONDS, want=1, joined="12", busy="2") == "CCR"
    assert queue.after(1, want=2, joined="2", busy="2") == "CCRP"


@pytest.mark.parametrize(
    ("state", "fate"),
    [("RUNNING", "unrelated"), ("COMPLETING", None), ("PREEMPTED", "withdrawn"), ("TIMEOUT", "timed out")],
)
def test_a_failure_is_explained_only_by_a_later_look_at_the_queue(state, fate):
    queue = Queue(most=1)
    queue.after(0, want=1)
    queue.after(1, want=1, joined="0", busy="0")
    queue.state["0"] = state
    assert queue.jobs.fate("0", failed_at=1) is None
    is_replaced = len(queue.after(2, want=1, joined="0")) == 2
    assert (queue.jobs.fate("0", failed_at=1), is_replaced) == (fate, state in ("PREEMPTED", "TIMEOUT"))


def test_jobs_that_never_join_end_the_sweep_with_their_last_words():
    queue = Queue(most=1)
    for _ in range(9):
        queue.after(1, want=1)
        queue.state = dict.fromkeys(queue.state, "FAILED")
    assert (len(queue.state), "No module named ray" in queue.jobs.failure) == (3, True)


def test_a_refused_submission_is_told_and_tried_again_later():
    queue = Queue(most=2)
    queue.refuses = True
    assert queue.after(0, want=2) == ""
    assert "QOSMaxSubmitJobPerUserLimit" in queue.jobs.notes[0]
    queue.refuses = False
    assert (queue.after(1, want=2), queue.after(job_rules.BACK_OFF_SECONDS, want=2)) == ("", "PP")


def errors_after(fate, last_steps):
    """Lose a trial once for each step that it got to, and return each error that counts, or None."""
    held = Losses(lambda *_: fate)
    errors = []
    for node, step in enumerate(last_steps):
        attempt = Attempt(Slot(0, "final", 0), has_folder=lambda: False, node_id=str(node), began=0)
        held.on_start(attempt)
        if step is not None:
            attempt.on_message("point", Point(step, {}, 0))
        held.hold(attempt, TrialResult("failed", error="crashed"))
        ((_, result),) = held.settled()
        errors.append(result and result.error)
    return errors


def test_a_lost_job_costs_no_retry_unless_the_trial_can_never_finish():
    assert errors_after("unrelated", [1]) == ["crashed"]
    assert errors_after("timed out", range(50)) == [None] * 50
    assert errors_after("timed out", [5, 5, None]) == [None, losses.TOO_LONG, losses.TOO_LONG]
    assert errors_after("withdrawn", [None] * 9) == [None] * 8 + ["crashed"]
