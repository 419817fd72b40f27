"""The sweep benchmark's trial, and the rival launchers around it: `one_second.py tune|tune_reuse`, or Hydra's flags."""

import sys
import time
from pathlib import Path

TRIALS, PARALLEL = 40, 2


def train(params: dict, trial: object = None) -> dict[str, float]:
    import torch

    time.sleep(1)
    return {"score": float(torch.tensor(params["x"]))}


def with_tune(reuse: bool) -> None:
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    ray.init(num_cpus=PARALLEL, include_dashboard=False)
    tracking = MLflowLoggerCallback(tracking_uri="sqlite:///mlflow.db", experiment_name="bench")
    tune.Tuner(
        lambda config: train(config),
        param_space={"x": tune.grid_search(list(range(TRIALS)))},
        tune_config=tune.TuneConfig(reuse_actors=reuse, max_concurrent_trials=PARALLEL),
        run_config=tune.RunConfig(storage_path=str(Path.home()), callbacks=[tracking], verbose=0),
    ).fit().get_best_result("score", "max")


if __name__ == "__main__":
    if sys.argv[1].startswith("tune"):
        with_tune(sys.argv[1] == "tune_reuse")
    else:
        import hydra

        hydra.main(version_base=None)(lambda config: train(config)["score"])()
