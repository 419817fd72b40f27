import numpy as np


def train(params, trial):
    score = params["depth"] - (params["rate"] - 0.3) ** 2 + trial.seed % 7 / 100
    for step in range(3):
        trial.report(step, {"score": score - 1 / (1 + step)})
    trial.attach("extra", {"x": np.array([1, 2])})
    return {"score": score}
