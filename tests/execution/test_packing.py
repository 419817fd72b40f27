"""What each trial asks for, and how trials are packed on GPUs."""

import itertools
import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from sweeper.execution.packing import Packing
from sweeper.execution.resources import Node, ResourceRequest, request_for, shortfall
from sweeper.objectives.source import Source
from sweeper.planning import plan_sweep
from sweeper.records import Slot
from sweeper.trial import Checked, Objective

SMALL, LARGE = Node(32, 2, 500, "T4", 16), Node(32, 1, 500, "A100", 80)


class Trials:
    """A packing for a sweep with one cell for each size in GB, and an endless supply of its trials."""

    def __init__(self, sizes, *words, present=(SMALL,), addable=(), left=1000, local=False, order=None, uses_gpu=None):
        def checked(params):
            return Checked(params, memory_gb=params["gb"], uses_gpu=(uses_gpu or {}).get(params["gb"]))

        objective = Objective(lambda *_: 0, check=lambda params, _: checked(params))
        self.plan = plan_sweep(words, {"grid": {"gb": sizes}, "metric": "score"}, objective)
        self.packing = Packing(self.plan, left, local)
        self.packing.update_nodes(present, addable)
        cells = iter(order) if order else itertools.cycle(range(len(sizes)))
        self.specs = (self.plan.cells[c].base.trial(Slot(c, "final", n), n, {}) for n, c in enumerate(cells))

    def fill(self):
        """Place trials until there is no room, and return them with their requests."""
        return list(iter(lambda: self.packing.next(lambda: next(self.specs, None)), None))

    def requests(self):
        """Fill the GPUs, and return the type and the fraction of a GPU that each new trial got."""
        return [(share.gpu_type, share.gpus) for _, share in self.fill()]


def test_trials_at_once_respect_cores_memory_and_gpus(toy):
    assert ResourceRequest(1, 0, 4).slots(Node(16, 0, 13)) == 3
    assert ResourceRequest(1, 0.4, 0).slots(Node(16, 2, 64)) == 4
    assert ResourceRequest(2, 0.25, 0).slots(Node(6, 2, 64)) == 3
    assert shortfall(ResourceRequest(1, 4, 0), [Node(8, 2, 9)] * 2) == "resources.gpus=4, but no node has more than 2"
    assert request_for(plan_sweep([toy]), [Node(16, 0, 64)], local=True) == ResourceRequest(4, 0, 0)
    on_gpus = plan_sweep([toy, "seeds=50", "resources.gpus=1"])
    assert request_for(on_gpus, [Node(16, 2, 64)], local=True) == ResourceRequest(8, 1, 0)


@pytest.mark.parametrize(("gb", "part", "count"), [(0.7, 0.125, 16), (2, 0.25, 8), (5, 0.5, 4), (9, 1, 2), (99, 1, 2)])
def test_gpus_are_divided_by_what_a_trial_needs(gb, part, count):
    assert Trials([gb]).requests() == [(None, part)] * count


def test_no_gpu_idles_while_another_is_shared():
    assert Trials([0.7], left=2).requests() == [(None, 1)] * 2
    assert Trials([0.7], "resources.parallel=4").requests() == [(None, 0.5)] * 4
    assert Trials([0.7], present=[Node(8, 4, 99, None, 16)]).requests() == [(None, 0.5)] * 8


def test_on_one_machine_the_cores_follow_the_share():
    assert [spec.threads for spec, _ in Trials([0.7, 9], local=True, order=[1, 0]).fill()] == [16, 2]


def test_mixed_sizes_on_mixed_gpus():
    shares = Trials([0.7, 20], present=[SMALL, LARGE], order=[1] * 3 + [0] * 40).requests()
    assert shares == [("A100", 0.5)] * 2 + [("T4", 0.125)] * 16


def test_a_large_trial_is_not_starved_by_small_ones():
    trials = Trials([0.7, 9], order=[0] * 12 + [1] + [0] * 40)
    running = trials.fill()
    assert len(running) == 12
    for spec, _ in running[:3]:
        trials.packing.release(spec.slot)
        assert not trials.fill()
    trials.packing.release(running[3][0].slot)
    assert trials.requests() == [(None, 1)]


def test_gpus_without_a_kind_count_as_the_smallest():
    assert set(Trials([5], present=[Node(32, 1, 99, None, 80), SMALL]).requests()) == {(None, 0.5)}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ((), [("T4", 0.125), ("T4", 0.25), ("T4", 0.5), ("T4", 1), ("A100", 0.25), ("A100", 0.5), ("A100", 1)]),
        (("resources.gpus=0.4",), [("T4", 0.4), ("T4", 0.5), ("T4", 1), ("A100", 0.4), ("A100", 0.5), ("A100", 1)]),
        (("resources.gpus=1",), [("T4", 1), ("A100", 1)]),
        (("resources.gpus=0",), [(None, 0)]),
    ],
)
def test_running_out_of_memory_earns_a_larger_share_while_there_is_one(words, expected):
    trials = Trials([0.7], *words, present=[SMALL, LARGE])
    given = []
    again = True
    while again:
        spec, share = trials.packing.next(lambda: next(trials.specs))
        given.append((share.gpu_type, share.gpus))
        again = trials.packing.release(spec.slot, out_of_memory=True)
    assert given == expected


def test_without_an_estimate_a_trial_has_a_gpu_until_its_cell_is_measured():
    trials = Trials([0])
    running = trials.fill()
    assert [share.gpus for _, share in running] == [1, 1]
    trials.packing.release(running[0][0].slot, peak_gb=2.0)
    assert trials.requests() == [(None, 0.25)] * 4


def test_trials_are_sized_from_what_the_cluster_can_have():
    head, kind = Node(4, 0, 8), Node(48, 4, math.inf)
    trials = Trials([0.7], present=[head], addable=[kind])
    assert trials.requests() == [(None, 0.125)] * 32  # one node's worth, as a request
    trials.packing.update_nodes([head, Node(48, 4, 190, "A10G", 24)], [kind])
    assert len(trials.fill()) == 32


def test_a_trial_that_waits_for_what_is_gone_or_outdone_asks_again():
    trials = Trials([0.7], "ray.wait=true", present=[Node(0, 0, 8)], order=[0] * 2)
    ((spec, share), _) = trials.fill()
    assert (share.gpus, trials.packing.outdated(spec.slot)) == (0, False)
    trials.packing.update_nodes([Node(0, 0, 8), SMALL])
    assert trials.packing.outdated(spec.slot)
    trials.packing.update_nodes([Node(4, 0, 8)])
    assert trials.packing.requests(0)[0].gpus > 0


@pytest.mark.parametrize("seed", range(20))
def test_gpus_are_never_overbooked_and_every_trial_runs(seed):
    rng = random.Random(seed)
    order = rng.choices(range(4), k=60)
    trials = Trials([0.7, 3, 9, 30], present=[SMALL, LARGE], order=order)
    running = trials.fill()
    ended = 0
    while running:
        for node in (SMALL, LARGE):
            assert sum(share.gpus for _, share in running if share.gpu_type == node.gpu_type) <= node.gpus
        assert all(share.gpu_type == "A100" for spec, share in running if spec.slot.cell == 3)
        trials.packing.release(running.pop(rng.randrange(len(running)))[0].slot)
        running += trials.fill()
        ended += 1
    assert ended == 60


@pytest.mark.parametrize("words", [(), ("resources.gpus=0.125",)])
@pytest.mark.parametrize(
    ("ready", "reserved"),
    [(3, {1: 3}), (8, {1: 8}), (12, {0.5: 8, 1: 4}), (20, {0.25: 8, 0.5: 12}), (64, {0.125: 64})],
)
def test_the_trials_that_are_ready_are_spread_over_all_gpus(words, ready, reserved):
    placed = Trials([0.7], *words, present=[Node(64, 4, 500, None, 16)] * 2, order=[0] * ready).fill()
    assert Counter(share.gpus for _, share in placed) == reserved
    assert {spec.gpus for spec, _ in placed} == {0.125}


def test_a_trial_does_not_wait_for_a_whole_gpu_where_two_halves_are_free():
    trials = Trials([5], order=[0] * 4)
    running = [spec.slot for spec, _ in trials.fill()]
    for slot, gpu in zip(running, "aabb"):
        trials.packing.runs_on(slot, gpu)
    trials.packing.release(running[0])
    trials.packing.release(running[2])
    trials.specs = iter([trials.plan.cells[0].base.trial(Slot(0, "final", 9), 9, {})])
    assert trials.requests() == [(None, 0.5)]


def test_gpus_in_exclusive_mode_are_not_shared():
    assert Trials([0.7], present=[replace(SMALL, gpus_are_exclusive=True)]).requests() == [(None, 1)] * 2


def test_cells_that_need_no_gpu_run_beside_those_that_wait_for_one():
    trials = Trials([9, 1], present=[Node(4, 1, 99, None, 16)], uses_gpu={1: False})
    assert trials.requests() == [(None, 1), (None, 0), (None, 0), (None, 0)]


def test_code_that_names_a_gpu_keeps_seeing_one_but_shares_it_if_it_leaves_it_alone(monkeypatch):
    monkeypatch.setattr(Source, "texts", lambda _: {"own.py": b"print(trial.gpus)"})
    trials = Trials([0], present=[Node(8, 1, 99, None, 16)])
    ((first, _),) = trials.fill()
    trials.packing.release(first.slot, peak_gb=0)
    assert trials.requests() == [(None, 0.125)] * 8


def test_a_cell_that_leaves_its_gpu_alone_gives_it_up_and_gets_it_back_if_a_trial_then_fails(monkeypatch):
    monkeypatch.setattr(Source, "texts", lambda _: {"own.py": b"import some_library"})
    trials = Trials([0], present=[Node(4, 1, 99, None, 16)])
    ((first, _),) = trials.fill()
    trials.packing.release(first.slot, peak_gb=0)
    without = trials.fill()
    assert [share.gpus for _, share in without] == [0] * 4
    assert [trials.packing.release(spec.slot, failed=True) for spec, _ in without] == [True] * 4
    ((again, share),) = trials.fill()
    assert (share.gpus, trials.packing.release(again.slot, failed=True)) == (1, False)


def test_a_cell_that_is_killed_for_memory_gets_more_of_its_node_until_it_is_alone():
    trials = Trials([0], present=[Node(8, 0, 99)])
    crowds = []
    has_more_room = True
    while has_more_room:
        running = trials.fill()
        crowds.append(len(running))
        assert {spec.threads for spec, _ in running} == {1}
        has_more_room = trials.packing.give_more_room(running[0][0].slot, len(running))
        for spec, _ in running:
            trials.packing.release(spec.slot)
    assert crowds == [8, 4, 2, 1]
