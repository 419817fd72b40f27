"""One Ray Tune run for the whole sweep: a searcher that asks the schedule, on actors that are reused."""

import math
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeper.executors import cluster, resources
from sweeper.executors.interrupts import Interrupts
from sweeper.executors.resources import Share
from sweeper.executors.running import OUT_OF_MEMORY, Result, timed_out
from sweeper.executors.worker import Driver, Mailbox, Parcel, Worker
from sweeper.results import Outcome
from sweeper.schedule.schedule import Schedule

POLL_SECONDS = 0.2
RECOUNT_SECONDS = 2.0
ACTOR_SECONDS = 30.0  # how long a trial waits for the actor that it requested, while later trials pass it
MOST_AWAITED = 16  # trials left pending beyond today's slots, as a request to the autoscaler


class Coordinator:
    """The driver's side. Tune calls it through the three small classes below, all on the main thread."""

    def __init__(
        self, schedule: Schedule, share: Share | None, interrupts: Interrupts, tick: Callable[[], None]
    ) -> None:
        """`share` is given for a private Ray; on a cluster it follows from the nodes."""
        self.schedule, self.interrupts, self.tick = schedule, interrupts, tick
        self.spec = schedule.plan.spec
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
        self.driver = Driver(node, Path.cwd(), self.mailbox, replace(schedule.plan.source, given=None))
        self.jobs: dict[str, tuple[int, Parcel]] = {}
        self.started: dict[int, tuple[float, Any]] = {}
        self.expired: set[int] = set()
        self.slots = 0
        self._polled = self._counted = -math.inf

    def _cluster_share(self) -> Share:
        present, addable = cluster.nodes(), cluster.addable_nodes()
        share = resources.share_for(self.schedule.plan, present + addable, local=False)
        self.growing = self.spec.ray.wait or any(share.slots(node) for node in addable)
        if not self.growing:
            resources.check(share, present)
        return share

    def _count_slots(self) -> None:
        nodes = [self.machine] if self.machine else cluster.nodes()
        if reason := resources.shortfall(self.share, nodes):
            self.schedule.note(f"Waiting for the cluster to add a node: {reason}.")
        slots = sum(self.share.slots(node) for node in nodes) + MOST_AWAITED * self.growing
        self.slots = max(1, min(slots, self.spec.resources.parallel or slots))

    def suggest(self, trial_id: str) -> Any:
        if self.schedule.done:
            return Searcher.FINISHED
        if len(self.jobs) >= self.slots or (job := self.schedule.next()) is None:
            return None
        job.threads, job.gpus = self.share.threads, self.share.gpus
        self.jobs[trial_id] = (job.id, parcel := Parcel((self.driver, job)))
        return {"parcel": parcel}

    def step(self) -> None:
        self.interrupts.check()
        now = time.monotonic()
        if now - self._counted > RECOUNT_SECONDS:
            self._counted = now
            self._count_slots()
        if self.jobs and now - self._polled > POLL_SECONDS:
            self._collect()
            for job, (began, actor) in self.started.items():
                if now - began > (self.spec.trial.timeout or math.inf) and job not in self.expired:
                    self.expired.add(job)
                    ray.kill(actor)
            self.tick()

    def _collect(self) -> None:
        for job, kind, payload in ray.get(self.mailbox.collect.remote()):
            if kind == "started" and job in self.schedule.running:
                self.started[job] = (time.monotonic(), payload)
            self.schedule.receive(job, kind, payload)
        self._polled = time.monotonic()

    def ended(self, trial_id: str, result: Result | None, error: BaseException | None = None) -> None:
        if trial_id not in self.jobs:
            return
        self._collect()
        job, parcel = self.jobs.pop(trial_id)
        parcel.take()
        self.started.pop(job, None)
        if result is None and job in self.expired:
            result = timed_out(self.spec.trial.timeout or 0)
        elif result is None and isinstance(error, ray.exceptions.OutOfMemoryError):
            result = Result(
                Outcome("failed", error=f"Out of memory: Ray ended the worker. {OUT_OF_MEMORY}", log=str(error))
            )
        if result is not None:
            self.schedule.finish(job, result)
        else:
            self.schedule.lost(job, "A worker died: it crashed, the system ended it for memory, or its node left.")


class _Unsaved:
    """Tune pickles its searcher and callbacks to resume from; here the ledger does that."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        self.coordinator = coordinator

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(_Unsaved, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self.coordinator.suggest(trial_id)

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        pass

    def set_search_properties(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Callback(_Unsaved, TrialProgressCallback):
    """It stands in for Tune's own progress callback, which would hold on to every trial."""

    failure: BaseException | None = None

    def on_step_begin(self, *args: Any, **info: Any) -> None:
        if self.failure:
            raise self.failure
        self.coordinator.step()

    def _end(self, *args: Any) -> None:
        try:
            self.coordinator.ended(*args)
        except Exception as error:  # raised here, Tune would take the driver's fault for the trial's
            self.failure = error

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
        """Two things that Tune offers no public way to do. Where its internals differ, the sweep is only slower."""
        with suppress(AttributeError):
            controller, coordinator = tune_controller._tune_controller, self.coordinator
            # Keep idle actors while a study waits: Tune would end them, and each costs seconds to start again.
            left = coordinator.schedule.plan.manifest.planned - coordinator.schedule.settled - len(coordinator.jobs)
            wanted = 0 if coordinator.schedule.done else min(coordinator.slots, left)
            if controller._trials:
                controller._actor_cache.increase_max(controller._trials[0].placement_group_factory, wanted - self.warm)
                self.warm = wanted
            # Forget finished trials: Tune walks all of them at every step, and keeps them to the end.
            if len(controller._stopped_trials) > 20:
                gone = controller._stopped_trials - {controller._trials[0]}
                controller._trials[:] = [trial for trial in controller._trials if trial not in gone]
                controller._stopped_trials -= gone
                controller._trials_to_cache -= gone


def run_on_ray(coordinator: Coordinator, scratch: Path) -> None:
    share = coordinator.share
    request = {"CPU": share.cpus, "GPU": share.gpus}
    if coordinator.machine is None:
        request["memory"] = int(share.memory_gb * 1e9)
    callback = _Callback(coordinator)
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
            callbacks=[callback],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\.")
            tuner.fit()
    except tune.TuneError:
        if callback.failure is None:
            raise
    if callback.failure:
        raise callback.failure
