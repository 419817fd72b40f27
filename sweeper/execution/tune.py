"""One Ray Tune run for the whole sweep: a searcher that asks the schedule, on actors that are reused."""

import itertools
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeper.cluster.inventory import CARD, Census
from sweeper.execution import cards, ray_private, resources
from sweeper.execution.dispatch import Dispatcher
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.isolation import Setting
from sweeper.execution.mailbox import Mailbox
from sweeper.execution.packing import Packing
from sweeper.execution.resources import Node, Share
from sweeper.execution.running import LESS_MEMORY, OUT_OF_MEMORY
from sweeper.execution.worker import TURN_SECONDS, Driver, Parcel, Worker
from sweeper.records import Slot, TrialResult, TrialSpec

POLL_SECONDS = 0.2
RECOUNT_SECONDS = 2.0
ACTOR_SECONDS = 30.0  # how long a trial waits for room for the actor that it requested, while later ones pass it
FORK_SECONDS = 0.02
EVICT_SECONDS = 1.0  # how often idle actors make way for a trial with another share
NO_CARDS_KNOWN = (
    "No node with a GPU is known, so trials run without one until such a node joins. resources.gpus=1 waits for it."
)


class _Turn(NamedTuple):
    """One of Tune's trials: usually one of ours."""

    placed: Slot
    open: list[Slot]
    parcel: Parcel


class Coordinator:
    """The driver's side. Tune calls it through the three small classes below, all on the main thread."""

    def __init__(self, dispatcher: Dispatcher, machine: Node | None, interrupts: Interrupts) -> None:
        """`machine` is given for a private Ray."""
        self.dispatcher, self.machine, self.interrupts, plan = dispatcher, machine, interrupts, dispatcher.plan
        self.spec = plan.spec
        self.census = None if machine else Census(dispatcher.note, interrupts.check)
        self.packing = Packing(plan, dispatcher.schedule.left, local=bool(machine))
        self._survey(refusing=not self.spec.ray.wait)
        if self.spec.ray.wait and self.census and self.spec.resources.gpus is None and not self.packing.whole.gpus:
            dispatcher.note(NO_CARDS_KNOWN)
        node = ray.get_runtime_context().get_node_id()
        placed: dict[str, Any] = {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
            "max_restarts": -1,
        }
        actor: Any = ray.remote(max_task_retries=3, **placed)(Mailbox)
        self.mailbox = actor.remote()
        self._asked = [self.mailbox.collect.remote()]
        self._collected = -math.inf
        """On the mailbox's clock."""
        setting = Setting(
            replace(plan.source, given=None),
            tracked=plan.spec.mlflow.enabled and plan.source.users_own,
            lasting=plan.objective.reuses_process,
            libraries=["optuna"] * any(study.prunes for study in plan.studies) + plan.source.late_imports(),
        )
        self.driver = Parcel(Driver(node, Path.cwd(), self.mailbox, setting))
        self.trials: dict[str, _Turn] = {}
        self._seconds = math.inf
        """That recent trials took."""
        self.requests: dict[Share, tune.PlacementGroupFactory] = {}
        self.failure: Exception | None = None
        self._polled = self._counted = -math.inf

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Tune would take the driver's exception for a trial's, so it is kept, and raised at the next step."""
        try:
            yield
        except Exception as error:
            self.failure = error

    def _survey(self, refusing: bool = False) -> None:
        present = self.census.present() if self.census else [*filter(None, [self.machine])]
        addable = self.census.addable() if self.census else []
        self.packing.survey(present, addable)
        # The autoscaler adds no node for a resource that the node's kind does not declare.
        self._reserves_memory = self.census is not None and all(math.isfinite(node.memory_gb) for node in addable)
        if refusing:
            resources.check(self.packing.whole, present + addable)
        if reason := resources.shortfall(self.packing.whole, present):
            self.dispatcher.note(f"Waiting for the cluster to add a node: {reason}.")

    def _request(self, share: Share) -> tune.PlacementGroupFactory:
        """One bundle, so that all of a trial's cards are on one node."""
        held = {"CPU": share.cpus, "GPU": share.gpus, "memory": int(share.memory_gb * 1e9) * self._reserves_memory}
        held |= {f"{CARD}{share.card}": 0.001} if share.card else {}
        return tune.PlacementGroupFactory([{name: amount for name, amount in held.items() if amount}])

    def _followers(self, share: Share) -> list[TrialSpec]:
        """A Tune trial costs more than a very brief trial does, so such trials travel together while many are left."""
        spare = len(self.dispatcher.schedule.queue) // (4 * self.packing.slots(share))
        count = 0 if share.gpus else min(spare, int(TURN_SECONDS / (self._seconds + FORK_SECONDS)))
        ready = itertools.islice(iter(self.dispatcher.next, None), count)
        return [replace(spec, threads=share.threads) for spec in ready]

    def suggest(self, trial_id: str) -> Any:
        if (found := self.packing.next(self.dispatcher.next)) is None:
            return Searcher.FINISHED if self.dispatcher.done else None
        spec, share = found
        if share not in self.requests:
            self.requests[share] = self._request(share)
        specs = [spec, *self._followers(share)]
        parcel = Parcel((specs, self.spec.trial.timeout))
        self.trials[trial_id] = _Turn(spec.slot, [spec.slot for spec in specs], parcel)
        return {
            "parcel": parcel,
            "driver": self.driver,
            "share": Parcel(share),
            "request": Parcel(self.requests[share]),
        }

    def step(self) -> None:
        self.interrupts.check()
        if self.failure:
            raise self.failure
        self.dispatcher.seconds_left()
        now = time.monotonic()
        if now - self._counted > RECOUNT_SECONDS:
            self._counted = now
            self._survey()
        if self._asked and ray.wait(self._asked, timeout=0)[0]:
            self._collect()
        if self.trials and now - self._polled > POLL_SECONDS and self._collected > -math.inf:
            self._polled = now
            self._asked = self._asked or [self.mailbox.collect.remote()]
            self.dispatcher.tick()

    def _collect(self) -> None:
        """Waits for the mailbox, and every idle worker waits with the driver; so it is asked ahead where it can be."""
        try:
            messages, self._collected = ray.get(self._asked.pop() if self._asked else self.mailbox.collect.remote())
        except ray.exceptions.RayActorError:  # Ray starts it again, empty
            self._asked = [self.mailbox.collect.remote()]
            return
        for slot, kind, payload in messages:
            if kind != "result":
                self.dispatcher.receive(slot, kind, payload)
            elif turn := next((turn for turn in self.trials.values() if slot in turn.open), None):
                turn.open.remove(slot)
                self.dispatcher.finish(slot, payload)

    def ended(self, trial_id: str, result: TrialResult, slot: Slot | None = None, posted: float = math.inf) -> None:
        """A worker that lives says whose result it is, and when the mailbox got that trial's last message."""
        if trial_id not in self.trials:
            return
        if self._asked and posted >= self._collected:
            self._collect()
        if posted >= self._collected:
            self._collect()
        turn = self.trials.pop(trial_id)
        turn.parcel.take()
        slot = slot or turn.open[0]
        for other in turn.open:
            if other != slot:  # it has not begun, or its result was lost with the mailbox
                self.dispatcher.again(other)
        recent = 0.9 * self._seconds if math.isfinite(self._seconds) else 0.0
        self._seconds = math.inf if result.state == "failed" else max(result.seconds, min(recent, TURN_SECONDS))
        if self.packing.release(
            turn.placed, result.environment.get(cards.PEAK), result.error.startswith(OUT_OF_MEMORY)
        ):
            self.dispatcher.note("A trial ran out of memory. It is tried again with a larger share of a GPU.")
            self.dispatcher.again(slot)
        else:
            self.dispatcher.finish(slot, result)

    def withdraws(self, trial_id: str) -> bool:
        """A pending trial goes back to the schedule if it waits for what it would no longer ask for."""
        if trial_id not in self.trials or not self.packing.outdated(self.trials[trial_id].placed):
            return False
        self.packing.release((turn := self.trials.pop(trial_id)).placed)
        for slot in turn.open:
            self.dispatcher.again(slot)
        return True


class _Unsaved:
    """Tune pickles its searcher and callbacks to resume from; here the ledger does that."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        self.coordinator = coordinator

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(_Unsaved, Searcher):
    def suggest(self, trial_id: str) -> Any:
        with self.coordinator.guarded():
            return self.coordinator.suggest(trial_id)

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        pass

    def set_search_properties(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Callback(_Unsaved, TrialProgressCallback):
    """It stands in for Tune's own progress callback, which would hold on to every trial."""

    def on_step_begin(self, *args: Any, **info: Any) -> None:
        with self.coordinator.guarded():
            self.coordinator.step()
        if self.coordinator.failure:
            raise self.coordinator.failure

    def _end(self, *args: Any) -> None:
        with self.coordinator.guarded():
            self.coordinator.ended(*args)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
        self._end(trial.trial_id, *result["parcel"].take())

    def on_trial_complete(self, *args: Any, **info: Any) -> None:
        pass

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        # Tune's getters of the error look in its storage, to which the file is copied only later.
        self._end(trial.trial_id, _lost_worker(Path(trial.error_file).read_text()))


def _lost_worker(reason: str) -> TrialResult:
    """Ray cannot tell whose trial took a node's memory, and ends all its workers; so each trial is tried again."""
    fate = "the system ended it, or its node left."
    if ray_private.LOW_MEMORY in reason:
        fate = f"Ray ended it, since its node ran low on memory. {LESS_MEMORY}"
    return TrialResult("failed", error=f"A worker died: {fate}", log=reason, lost=True)


class _Scheduler(_Unsaved, FIFOScheduler):
    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__(coordinator)
        self.warm: dict[Share, int] = {}
        self.pending: dict[Any, float] = {}
        self._evicted = -math.inf

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """The newest trial takes an idle actor. An older one would cancel the actor that is starting for it, and
        trials that are shorter than that start would never fill their slots."""
        now, trials = time.monotonic(), tune_controller.get_trials()
        self.pending = {trial: self.pending.get(trial, now) for trial in trials if trial.status == trial.PENDING}
        overdue = [trial for trial, since in self.pending.items() if now - since > ACTOR_SECONDS]
        with self.coordinator.guarded(), suppress(AttributeError):  # where Tune's internals differ, it is only slower
            self._tend(tune_controller, now)
            overdue = [trial for trial in overdue if not ray_private.has_actor(tune_controller, trial)]
        return next((trial for trial in (*overdue, *reversed(self.pending)) if trial in self.pending), None)

    def _tend(self, tune_controller: Any, now: float) -> None:
        coordinator, blocked = self.coordinator, set()
        if now - self._evicted > EVICT_SECONDS:
            self._evicted = now
            for trial in [trial for trial, since in self.pending.items() if now - since > EVICT_SECONDS]:
                if coordinator.withdraws(trial.trial_id):
                    del self.pending[trial]
                    ray_private.withdraw(tune_controller, trial)
                else:
                    blocked.add(trial.config["share"].content)
        left = 0 if coordinator.dispatcher.done else coordinator.dispatcher.schedule.left - len(coordinator.trials)
        for share, request in coordinator.requests.items():
            in_the_way = any(other != share and len({share.card, other.card} - {None}) < 2 for other in blocked)
            wanted = (
                0 if in_the_way else int(max(0, min(coordinator.packing.slots(share), coordinator.packing.most, left)))
            )
            ray_private.keep_idle_actors(tune_controller, request, wanted - self.warm.get(share, 0))
            self.warm[share] = wanted
        ray_private.forget_finished_trials(tune_controller)


def run_on_ray(dispatcher: Dispatcher, machine: Node | None, interrupts: Interrupts, scratch: Path) -> None:
    coordinator = Coordinator(dispatcher, machine, interrupts)
    tuner = tune.Tuner(
        Worker,
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(coordinator),
            scheduler=_Scheduler(coordinator),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(scratch),
            verbose=0,
            callbacks=[_Callback(coordinator)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        with (
            warnings.catch_warnings(),
            ray_private.untagged(),
            ray_private.known_trainable(Worker),
            ray_private.memory_kills_as_deaths(),
        ):
            warnings.filterwarnings("ignore", module=r"ray\.")
            tuner.fit()
    except tune.TuneError:
        if coordinator.failure is None:
            raise
    if coordinator.failure:
        raise coordinator.failure
