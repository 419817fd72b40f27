"""A tuned ablation of four learners on BiCA, by stock Ray Tune on sweeper's trainer: prints each cell's validation."""

import json
import os
import statistics

CELLS = ("finetune", "maml", "fomaml", "anil")
SHORT = {"model": "bica", "train.epochs": 9, "train.batches": 20, "select.batches": 10, "eval.batches": 20}
TRIALS, SEEDS, PARALLEL = 20, 10, 2


def checked(params: dict) -> object:
    from sweeper.fewshot import objective
    from sweeper.trial import Context, Params

    return objective.check(Params(SHORT | params), Context(preset="paper"))


def train(config: dict) -> dict[str, float]:
    from sweeper.execution.running import RunningTrial
    from sweeper.fewshot import objective
    from sweeper.records import Slot, TrialSpec

    params = dict(config)
    seed = params.pop("seed", None)
    found, slot = checked(params), Slot(0, "search" if seed is None else "final", 0)
    spec = TrialSpec(slot, 10**6 if seed is None else seed, {}, "", "", None, found.params, found.fit, found.files)
    return {name.replace("/", "_"): value for name, value in RunningTrial(spec).run(objective).items()}


def main() -> None:
    import ray
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def dimension(low: float, high: float, log: bool = False) -> object:
        return tune.loguniform(low, high) if log else tune.randint(low, high + 1)

    def run(space: dict, **options: object) -> object:
        config = tune.TuneConfig("max", "val_acc", max_concurrent_trials=PARALLEL, **options)
        stored = tune.RunConfig(storage_path=os.environ["HOME"], verbose=0)
        return tune.Tuner(lambda given: train(given), param_space=space, tune_config=config, run_config=stored).fit()

    ray.init(num_cpus=PARALLEL, include_dashboard=False)
    found = {}
    for learner in CELLS:
        space = {name: dimension(**ends) for name, ends in checked({"learner": learner}).ranges.items()}
        searched = run({"learner": learner, **space}, search_alg=OptunaSearch(seed=0), num_samples=TRIALS)
        finals = run(searched.get_best_result().config | {"seed": tune.grid_search(list(range(SEEDS)))})
        found[learner] = statistics.fmean(result.metrics["val_acc"] for result in finals)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
