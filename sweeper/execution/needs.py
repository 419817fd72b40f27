"""What each cell's trials need, as the objective states it and as the trials so far have shown."""

from dataclasses import dataclass

from sweeper.plan.cells import Plan

ALLOCATOR_MARGIN = 1.25
CONTEXT_GB = 1.0  # CUDA's own state in each process
JUST_ABOVE = 1 + 1e-6


@dataclass
class CellNeeds:
    """The needs of one cell's trials."""

    peak_gb: float | None
    """This is their GPU memory, as stated or measured: 0 if they have left their GPU alone, and None if unknown."""
    is_stated: bool
    """If true, the objective has stated `peak_gb`, and measurements do not change it."""
    may_lose_gpu: bool
    """If true, one trial that leaves its GPU alone shows that the others need none."""
    takes_gpu: bool = True
    has_lost_gpu: bool = False
    too_little_gb: float = 0.0
    """This is the most GPU memory with which one of them has run out."""
    least_cpus: float = 0.0
    """Each reserves this many cores, so that fewer trials share its node's memory."""

    @property
    def above_too_little_gb(self) -> float:
        """The least GPU memory that has not yet been too little."""
        return self.too_little_gb * JUST_ABOVE

    @property
    def gpu_gb(self) -> float:
        """The GPU memory that a trial should be given, as far as is known."""
        if not self.peak_gb:
            return self.above_too_little_gb
        return max(self.above_too_little_gb, ALLOCATOR_MARGIN * self.peak_gb + CONTEXT_GB)

    def observe(self, peak_gb: float) -> None:
        """Take in the peak GPU memory of a trial that did not fail."""
        if self.is_stated:
            return
        self.peak_gb = max(self.peak_gb or 0, peak_gb)
        if not self.peak_gb and self.may_lose_gpu:
            self.takes_gpu = False
            self.has_lost_gpu = True

    def restore_gpu(self) -> None:
        """Give the cell its GPU back for good, since a trial has failed without one."""
        self.takes_gpu = True
        self.may_lose_gpu = False
        self.peak_gb = None


def needs_of(plan: Plan) -> list[CellNeeds]:
    """Return what is known of each cell's needs before any trial has run."""
    is_automatic = plan.spec.resources.gpus is None
    needs = []
    for cell, info in zip(plan.cells, plan.manifest.cells):
        checked = cell.base.checked
        searches_choices = any("choices" in dimension for dimension in info.space.values())  # one may use a GPU
        may_lose_gpu = is_automatic and checked.uses_gpu is None and not searches_choices
        needs.append(CellNeeds(checked.memory_gb or None, bool(checked.memory_gb), may_lose_gpu))
    return needs
