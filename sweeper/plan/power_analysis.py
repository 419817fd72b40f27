"""Says how small a difference a plan can detect, before anything is paid for."""

from collections import Counter
from dataclasses import dataclass

from sweeper.records import Manifest, label
from sweeper.stats import power

# Both are in standard deviations of a per-seed difference.
HOPELESS_DIFFERENCE = 6.0
USEFUL_DIFFERENCE = 3.0


@dataclass(frozen=True)
class Power:
    """The result of a power analysis."""

    detectable: float
    """A difference of this many standard deviations of a per-seed difference is found four times in five."""
    weak: bool
    """The design can detect almost nothing."""
    sentence: str


def analyse_power(manifest: Manifest) -> Power | None:
    """Return the power within the condition that has the most cells, or None if nothing is compared."""
    cells_by_condition = Counter(label(cell.condition) for cell in manifest.cells)
    compared_sizes = [size for size in cells_by_condition.values() if size > 1]
    if not compared_sizes:
        return None
    cells = max(compared_sizes)
    seeds = len(manifest.seeds)
    against_best = not any(cell.baseline for cell in manifest.cells)
    families = len(compared_sizes) * max(1, len(manifest.compared))
    detectable = power.detectable(cells, manifest.interim_seeds or [seeds], against_best, families)

    seed_count = "1 seed" if seeds == 1 else f"{seeds} seeds"
    if manifest.interim_seeds:
        seed_count = f"up to {seed_count}"
    design = f"With {cells} cells on {seed_count}"
    difference = f"a difference of {detectable:.1f} times the noise of a per-seed difference"
    if detectable <= HOPELESS_DIFFERENCE:
        return Power(detectable, False, f"{design}, {difference} is found four times in five.")

    reason = "one seed gives no test" if seeds == 1 else f"it would take {difference}"
    if manifest.interim_seeds:
        remedy = "a higher seeds.max"
    else:
        enough = power.seeds_for(USEFUL_DIFFERENCE, cells, against_best, families)
        remedy = f"seeds={enough} to find {USEFUL_DIFFERENCE:.0f} times that noise, or seeds=auto"
    return Power(detectable, True, f"{design} this design can resolve almost nothing: {reason}. Use {remedy}.")
