"""Trials one after another without Ray. What they print goes to their logs, and `breakpoint()` works in them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from sweeper.execution import gpu_demand, gpus
from sweeper.execution.dispatch import Dispatcher
from sweeper.execution.interrupts import Interrupts
from sweeper.execution.isolation import IsolatedRunner
from sweeper.execution.resources import ResourceRequest, this_machine
from sweeper.execution.running import Send
from sweeper.execution.settings import TrialSettings
from sweeper.execution.spool import drivers_spool
from sweeper.plan.cells import Plan
from sweeper.records import TrialResult

POLL_SECONDS = 0.05

_warm_runners: dict[tuple[str, tuple[str, ...] | None, str | None], IsolatedRunner] = {}
"""The idle runners of built-in objectives, by objective and by the GPUs that they see."""


@contextmanager
def inline_runner(plan: Plan, request: ResourceRequest, echoes: bool = True) -> Iterator[IsolatedRunner]:
    """Yield a runner for a plan's trials on this machine. With `echoes`, what they print is shown.

    A built-in objective that reuses its process keeps it afterwards, so that a program that launches again does not
    wait for torch to be imported again. The user's own objective may have been edited by then.
    """
    settings = replace(TrialSettings.of_plan(plan), threads=request.threads, gpu_ids=_gpus_to_show(plan, request))
    key = (plan.source.reference, settings.gpu_ids, os.environ.get(gpus.VISIBLE))
    runner = _warm_runners.pop(key, None) or IsolatedRunner(settings)
    runner.use_settings(settings)
    runner.echoes = echoes
    runner.serves_input = True
    runner.spool = None
    try:
        yield runner
    except BaseException:
        runner.close()
        raise
    is_built_in = not plan.source.is_user_code and plan.source.command is None
    if settings.reuses_process and is_built_in:
        _warm_runners[key] = runner
    else:
        runner.close()


def _gpus_to_show(plan: Plan, request: ResourceRequest) -> tuple[str, ...] | None:
    """Return the GPUs that inline trials see, or None if they see what this process does."""
    machine = this_machine()
    if request.gpus:
        return machine.gpu_ids or None
    return () if machine.gpus or plan.spec.resources.gpus == 0 else None


def wait_for_result(
    runner: IsolatedRunner, send: Send, interrupts: Interrupts, check: Callable[[], None] = lambda: None
) -> TrialResult:
    """Pass on the messages of the trial that a runner has started, and return its result.

    `check` is called many times a second, and may raise in order to stop waiting.
    """
    while True:
        for kind, payload in runner.poll(POLL_SECONDS):
            if kind == "result":
                result: TrialResult = payload
                return result
            if kind == "input":
                with interrupts.immediately():
                    runner.answer(_read_line())
            else:
                send(kind, payload)
        interrupts.check()
        check()


def _read_line() -> str:
    """Read a line from the user, or return "" if there is no more input."""
    try:
        return input() + "\n"
    except (EOFError, OSError, RuntimeError):  # the last two where this process has no standard input
        return ""


def run_inline(dispatcher: Dispatcher, request: ResourceRequest, interrupts: Interrupts) -> None:
    """Run the dispatcher's trials until none is left."""
    with (
        drivers_spool(dispatcher.plan.folder) as spool,
        inline_runner(dispatcher.plan, request, echoes=False) as runner,
    ):
        runner.spool = spool
        may_use_gpu = gpu_demand.cells_that_may_use_gpus(dispatcher.plan) if request.gpus else []
        while spec := dispatcher.next():
            spec.threads = request.threads
            spec.gpus = request.gpus if may_use_gpu and may_use_gpu[spec.slot.cell] else 0.0
            runner.start(spec, dispatcher.plan.spec.trial.timeout)
            send = partial(dispatcher.receive, spec.slot)
            result = wait_for_result(runner, send, interrupts, dispatcher.check_deadline)
            dispatcher.finish(spec.slot, result)
            dispatcher.tick()
            interrupts.check()
