"""What a plan can resolve, said before it is paid for."""

from collections import Counter
from dataclasses import dataclass

from sweeper.records import Manifest, label
from sweeper.stats import power

HOPELESS, USEFUL = 6.0, 3.0  # standard deviations of a per-seed difference


@dataclass(frozen=True)
class Power:
    detectable: float
    """In standard deviations of a per-seed difference."""
    weak: bool
    sentence: str


def power_of(manifest: Manifest) -> Power | None:
    """Of the condition with the most cells; None where nothing is compared."""
    sizes = [size for size in Counter(label(cell.condition) for cell in manifest.cells).values() if size > 1]
    if not sizes:
        return None
    cells, seeds, chosen = max(sizes), len(manifest.seeds), not any(cell.baseline for cell in manifest.cells)
    families = len(sizes) * max(1, len(manifest.compared))
    size = power.detectable(cells, manifest.looks or [seeds], chosen, families)
    design = f"{cells} cells on {'up to ' * bool(manifest.looks)}{seeds} seed{'s' * (seeds > 1)}"
    finds = f"a difference of {size:.1f} times the noise of a per-seed difference"
    if size <= HOPELESS:
        return Power(size, False, f"With {design}, {finds} is found four times in five.")
    why = "one seed gives no test" if seeds == 1 else f"it would take {finds}"
    more = power.seeds_for(USEFUL, cells, chosen, families)
    remedy = (
        "a higher seeds.max" if manifest.looks else f"seeds={more} to find {USEFUL:.0f} times that noise, or seeds=auto"
    )
    return Power(size, True, f"With {design} this design can resolve almost nothing: {why}. Use {remedy}.")
