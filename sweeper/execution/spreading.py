"""How much of a GPU to reserve, so that no GPU idles while another is shared.

Ray puts a fraction of a GPU on the fullest one that has room, and cannot be told otherwise. Trials are therefore spread
by reserving more than they need: 12 trials on 8 GPUs reserve 8 halves and 4 whole GPUs.
"""

from collections.abc import Hashable, Iterable

from sweeper.execution.resources import ROUNDING

FRACTIONS = (0.125, 0.25, 0.5, 1.0)  # few, since an actor is reused only for an equal request


def room_on_each(gpu_count: int, reservations: Iterable[tuple[Hashable | None, float]]) -> list[float]:
    """Return the part of each GPU that is free.

    A reservation is a GPU's name and a fraction. Where the name is None, the GPU is the one that Ray would choose.
    """
    known: dict[Hashable, float] = {}
    unknown = []
    for gpu, fraction in reservations:
        if gpu is None:
            unknown.append(fraction)
        else:
            known[gpu] = known.get(gpu, 1.0) - fraction
    rooms = [*known.values(), *[1.0] * (gpu_count - len(known))]
    for fraction in unknown:
        fitting = [room for room in rooms if room + ROUNDING >= fraction]
        if fitting:
            rooms[rooms.index(min(fitting))] -= fraction
    return rooms


def fraction_to_reserve(needed: float, rooms: list[float], trials: int) -> float:
    """Return the fraction for the first of so many trials that are ready: the most that leaves as much for the rest."""
    affordable = min(sum(rooms) / trials, max(rooms, default=0))
    on_one_gpu = int(1 / needed + ROUNDING)
    roomier = [fraction for fraction in FRACTIONS if 1 / fraction < on_one_gpu and fraction <= affordable + ROUNDING]
    return max(roomier, default=needed)
