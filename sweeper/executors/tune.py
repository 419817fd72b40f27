"""One Ray Tune run for the whole sweep: a searcher that asks the schedule, on actors that are reused."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeper.executors import cluster, ray_private, resources
from sweeper.executors.apart import Setting
from sweeper.executors.dispatch import Dispatcher
from sweeper.executors.interrupts import Interrupts
from sweeper.executors.mailbox import Mailbox
from sweeper.executors.resources import Share
from sweeper.executors.running import OUT_OF_MEMORY
from sweeper.executors.worker import Driver, Parcel, Worker
from sweeper.records import Slot, TrialResult

POLL_SECONDS = 0.2
RECOUNT_SECONDS = 2.0
ACTOR_SECONDS = 30.0  # how long a trial waits for the actor that it requested, while later trials pass it
MOST_AWAITED = 16  # trials left pending beyond today's slots, as a request to the autoscaler


class Coordinator:
    """The driver's side. Tune calls it through the three small classes below, all on the main thread."""

    def __init__(self, dispatcher: Dispatcher, share: Share | None, interrupts: Interrupts) -> None:
        """`share` is given for a private Ray; on a cluster it follows from the nodes."""
        self.dispatcher, self.interrupts, plan = dispatcher, interrupts, dispatcher.plan
        self.spec = plan.spec
        self.machine = resources.this_machine() if share else None
        self.growing = False
        self.share = share or self._cluster_share()
        node = ray.get_runtime_context().get_node_id()
        placed: dict[str, Any] = {
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False),
            "max_restarts": -1,
        }
        self.mailbox: Any = ray.remote(max_task_retries=3, **placed)(Mailbox).remote()
        setting = Setting(
            replace(plan.source, given=None),
            self.share.threads,
            tracked=plan.spec.mlflow.enabled and plan.source.users_own,
            lasting=plan.objective.reuses_process,
            libraries=["optuna"] * any(study.prunes for study in plan.studies),
        )
        self.driver = Driver(node, Path.cwd(), self.mailbox, setting)
        self.trials: dict[str, tuple[Slot, Parcel]] = {}
        self.slots = 0
        self.failure: Exception | None = None
        self._polled = self._counted = -math.inf

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Tune would take the driver's exception for a trial's, so it is kept, and raised at the next step."""
        try:
            yield
        except Exception as error:
            self.failure = error

    def _cluster_share(self) -> Share:
        present, addable = cluster.nodes(), cluster.addable_nodes()
        share = resources.share_for(self.dispatcher.plan, present + addable, local=False)
        self.growing = self.spec.ray.wait or any(share.slots(node) for node in addable)
        if not self.growing:
            resources.check(share, present)
        return share

    def _count_slots(self) -> None:
        nodes = [self.machine] if self.machine else cluster.nodes()
        if reason := resources.shortfall(self.share, nodes):
            self.dispatcher.note(f"Waiting for the cluster to add a node: {reason}.")
        slots = sum(self.share.slots(node) for node in nodes) + MOST_AWAITED * self.growing
        self.slots = max(1, min(slots, self.spec.resources.parallel or slots))

    def suggest(self, trial_id: str) -> Any:
        spec = self.dispatcher.next(self.share) if len(self.trials) < self.slots else None
        if spec is None:
            return Searcher.FINISHED if self.dispatcher.done else None
        self.trials[trial_id] = (spec.slot, parcel := Parcel((self.driver, spec, self.spec.trial.timeout)))
        return {"parcel": parcel}

    def step(self) -> None:
        self.interrupts.check()
        if self.failure:
            raise self.failure
        self.dispatcher.seconds_left()
        now = time.monotonic()
        if now - self._counted > RECOUNT_SECONDS:
            self._counted = now
            self._count_slots()
        if self.trials and now - self._polled > POLL_SECONDS:
            self._collect()
            self.dispatcher.tick()

    def _collect(self) -> None:
        for message in ray.get(self.mailbox.collect.remote()):
            self.dispatcher.receive(*message)
        self._polled = time.monotonic()

    def ended(self, trial_id: str, result: TrialResult | None, error: BaseException | None = None) -> None:
        if trial_id not in self.trials:
            return
        self._collect()
        slot, parcel = self.trials.pop(trial_id)
        parcel.take()
        if result is None:
            result = TrialResult(
                "failed", error=f"Out of memory: Ray ended the worker. {OUT_OF_MEMORY}", log=str(error)
            )
            if not isinstance(error, ray.exceptions.OutOfMemoryError):
                result.error, result.lost = "A worker died: the system ended it, or its node left.", True
        self.dispatcher.finish(slot, result)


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
        self._end(trial.trial_id, result["parcel"].take())

    def on_trial_complete(self, *args: Any, **info: Any) -> None:
        pass

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._end(trial.trial_id, None, trial.get_pickled_error())


class _Scheduler(_Unsaved, FIFOScheduler):
    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__(coordinator)
        self.warm = 0
        self.pending: dict[Any, float] = {}

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """The newest trial takes an idle actor. An older one would cancel the actor that is starting for it, and
        trials that are shorter than that start would never fill their slots."""
        self._tend(tune_controller)
        now, trials = time.monotonic(), tune_controller.get_trials()
        self.pending = {trial: self.pending.get(trial, now) for trial in trials if trial.status == trial.PENDING}
        overdue = (trial for trial, since in self.pending.items() if now - since > ACTOR_SECONDS)
        return next(overdue, next(reversed(self.pending), None))

    def _tend(self, tune_controller: Any) -> None:
        coordinator = self.coordinator
        left = coordinator.dispatcher.schedule.left - len(coordinator.trials)
        wanted = 0 if coordinator.dispatcher.done else max(0, min(coordinator.slots, left))
        with suppress(AttributeError):  # where Tune's internals differ, the sweep is only slower
            if ray_private.keep_idle_actors(tune_controller, wanted - self.warm):
                self.warm = wanted
            ray_private.forget_finished_trials(tune_controller)


def run_on_ray(dispatcher: Dispatcher, share: Share | None, interrupts: Interrupts, scratch: Path) -> None:
    coordinator = Coordinator(dispatcher, share, interrupts)
    share = coordinator.share
    request = {"CPU": share.cpus, "GPU": share.gpus}
    if coordinator.machine is None:
        request["memory"] = int(share.memory_gb * 1e9)
    tuner = tune.Tuner(
        tune.with_resources(Worker, tune.PlacementGroupFactory([{k: v for k, v in request.items() if v}])),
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
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\.")
            tuner.fit()
    except tune.TuneError:
        if coordinator.failure is None:
            raise
    if coordinator.failure:
        raise coordinator.failure
