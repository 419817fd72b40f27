"""How long a running sweep has left."""

from collections import Counter, defaultdict

from sweeper.results import Entry, Manifest


class Pace:
    """Pruned trials are short, so a final trial is expected to take as long as those that ran to their end."""

    def __init__(self, manifest: Manifest) -> None:
        finals = len(manifest.cells) * len(manifest.seeds)
        self.left = {"final": finals, "search": manifest.planned - finals}
        self._seconds: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def add(self, entry: Entry) -> None:
        self.left[entry.slot.role] -= 1
        if not entry.reused:
            for kind in ("any", entry.slot.role, *["whole"] * (entry.state == "complete")):
                self._seconds[kind] += max(entry.seconds, 1e-3)
                self._counts[kind] += 1

    def _mean(self, *kinds: str) -> float:
        """Of the first kind that has run."""
        return next(self._seconds[kind] / self._counts[kind] for kind in (*kinds, "any") if self._counts[kind])

    def seconds_left(self, elapsed: float, running: int) -> float | None:
        if not self._counts["any"]:
            return None
        work = self.left["final"] * self._mean("final", "whole") + self.left["search"] * self._mean("search")
        # One running trial has just started; the others are half done on average.
        begun = min(max(0, running - 1) / 2 * self._mean(), work / 2)
        return elapsed * (work - begun) / (self._seconds["any"] + begun)
