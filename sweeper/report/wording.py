"""Phrases that the report's sentences share."""

from collections.abc import Iterable

MAX_LISTED = 4


def listed(names: list[str]) -> str:
    """Join the first few `names` with semicolons, and count the rest: "a; b; c; d and 2 more"."""
    text = "; ".join(names[:MAX_LISTED])
    if len(names) > MAX_LISTED:
        text += f" and {len(names) - MAX_LISTED} more"
    return text


def joined_with_and(parts: list[str]) -> str:
    """Join `parts` as a sentence would: "a, b and c"."""
    if len(parts) < 2:
        return "".join(parts)
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun: "1 seed" or "1,000 seeds"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def span(lowest: str, highest: str) -> str:
    """Return "3 to 5", or just "3" if both ends read the same."""
    if lowest == highest:
        return lowest
    return f"{lowest} to {highest}"


def span_of(values: Iterable[float]) -> str:
    """Return the span from the smallest of `values` to the largest, to three digits."""
    ordered = sorted(values)
    return span(f"{ordered[0]:.3g}", f"{ordered[-1]:.3g}")
