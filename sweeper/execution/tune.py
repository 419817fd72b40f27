"""One Ray Tune run for the whole sweep, in which each of our trials is a Tune trial on an actor that is reused.

A searcher, a stopper and a scheduler, Tune's public extension points, connect the run to a `Coordinator`.
"""

import warnings
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import OutOfMemoryError
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeper.execution.coordinator import Cluster, Coordinator, EndOfRun
from sweeper.execution.dispatch import Dispatcher
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.resources import Node
from sweeper.execution.spool import drivers_spool
from sweeper.execution.worker import Worker


class _Plugin:
    """The base of the classes through which Tune calls the coordinator."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        self.coordinator = coordinator

    def __getstate__(self) -> dict[str, Any]:
        """Return no state. Tune pickles its plugins in order to resume, but a sweep resumes from its ledger."""
        return {}


class _Searcher(_Plugin, Searcher):
    """Gives Tune the schedule's trials."""

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        """Return the next trial's config, or None to be asked again later."""
        self.coordinator.poll()  # while it has no trial at all, Tune calls nothing but this
        return self.coordinator.suggest(trial_id)

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since results arrive through the stopper."""

    def set_search_properties(self, *args: Any, **kwargs: Any) -> bool:
        """Accept whatever Tune says of its metric and space, since neither is used."""
        return True

    def save(self, checkpoint_path: str) -> None:
        """Write the empty file that Tune expects."""
        Path(checkpoint_path).touch()


class _Stopper(_Plugin, tune.Stopper):
    """Sees the result of every step of every worker, and decides when Tune trials and the run end."""

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Pass a step's result on, and return whether the Tune trial should stop."""
        try:
            return self.coordinator.on_step(trial_id, result)
        except Exception as error:  # Tune would replace it with an error of its own
            self.coordinator.failure = error
            return True

    def stop_all(self) -> bool:
        """Poll the coordinator, which ends the run by raising.

        This never returns True, since Tune would then save and reload every trial.
        """
        self.coordinator.poll()
        return False


class _NewestFirst(_Plugin, FIFOScheduler):
    """Gives a free actor to the newest trial.

    An older trial that took it would cancel the actor that is starting for it, and so trials that are shorter than an
    actor's start would never run in parallel.
    """

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        """Note a new trial."""
        self.coordinator.pending[trial.trial_id] = trial

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Return the newest pending trial, or None."""
        pending = {key: trial for key, trial in self.coordinator.pending.items() if trial.status == trial.PENDING}
        self.coordinator.pending = pending
        return next(reversed(pending.values()), None)

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        """Report a worker's death, with the reason that Ray gives."""
        try:
            self.coordinator.on_worker_died(trial.trial_id, Path(trial.error_file).read_text())
        except Exception as error:  # Tune would replace it with an error of its own
            self.coordinator.failure = error


def _fit(coordinator: Coordinator, scratch: Path) -> None:
    """Run Tune until the coordinator raises."""
    tuner = tune.Tuner(
        Worker,
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(coordinator),
            scheduler=_NewestFirst(coordinator),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(scratch),
            verbose=0,
            stop=_Stopper(coordinator),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        tuner.fit()


def run_on_ray(dispatcher: Dispatcher, nodes: Node | Cluster, interrupts: Interrupts, scratch: Path) -> None:
    """Run the dispatcher's trials on the Ray that this process is connected to, until none is left.

    `nodes` is the only node of a private Ray, or a cluster. Tune keeps its files in `scratch`.
    """
    with drivers_spool(dispatcher.plan.folder) as spool:
        coordinator = Coordinator(dispatcher, nodes, interrupts, spool)
        while not dispatcher.done:
            try:
                _fit(coordinator, scratch)
            except EndOfRun:
                interrupts.check()
            except RuntimeError as error:
                # Tune goes on when an actor dies, but itself fails when Ray's memory monitor was the cause.
                if not isinstance(error.__cause__, OutOfMemoryError):
                    raise
                coordinator.on_low_memory(str(error.__cause__))
