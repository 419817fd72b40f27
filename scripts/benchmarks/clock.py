"""A trial whose score is the time at which it started."""

import time


def train(params: dict, trial: object) -> dict[str, float]:
    return {"score": time.time()}
