import numpy as np


def train(params, trial):
    noise = (trial.seed * 7 + params["depth"] * 3) % 5 / 100
    score = params["depth"] - (params["rate"] - 0.3) ** 2 + noise
    for step in range(3):
        trial.report(step, {"score": score - 1 / (1 + step)})
    if trial.role == "final" and trial.seed == 0:
        trial.attach("extra", {"x": np.array([1, 2])})
    return {"score": score}
