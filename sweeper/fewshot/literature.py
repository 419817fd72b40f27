"""Published scores, for the cells whose protocol matches theirs.

Hu, Gao, Bai and Liu, "Classical Sequence Match is a Competitive Few-Shot One-Class Learner", Table 2.
Uçar, Gonzalez-Martin, Lee and Szwarc, "One-Shot Learning for Language Modelling", Table 2.
"""

from collections.abc import Mapping
from typing import Any

from sweeper.fewshot.defaults import complete
from sweeper.trial import Context

# Accuracy and macro-F1 in percent: ACD with single-aspect references, ACD with multi-aspect ones, HuffPost.
ONE_CLASS = {
    ("sn", "naive"): (69.88, 69.33, 72.12, 71.64, 62.61, 61.87),
    ("owp", "naive"): (72.50, 71.96, 70.94, 70.24, 61.72, 61.05),
    ("ca", "naive"): (79.45, 78.97, 76.72, 76.27, 64.02, 63.33),
    ("bica", "naive"): (79.46, 79.03, 76.81, 76.40, 64.72, 64.20),
    ("distilbert", "naive"): (79.32, 78.87, 75.16, 74.62, 64.87, 63.91),
    ("bert", "naive"): (79.05, 78.61, 74.62, 74.03, 66.02, 65.24),
    ("bert_prompt", "naive"): (74.99, 73.73, 76.58, 76.07, 64.67, 63.52),
    ("bert_prompt", "finetune"): (83.53, 83.30, 82.74, 82.53, 67.43, 66.64),
    ("bert", "finetune"): (86.10, 85.97, 82.63, 82.43, 73.02, 72.73),
    ("bert", "maml"): (88.33, 88.23, 84.99, 84.86, 73.89, 73.66),
    ("distilbert", "finetune"): (84.62, 84.44, 82.15, 81.93, 69.68, 69.22),
    ("distilbert", "maml"): (87.73, 87.61, 84.93, 84.76, 72.22, 72.00),
    ("bica", "finetune"): (84.62, 84.46, 82.84, 82.70, 65.82, 65.48),
    ("bica", "maml"): (89.86, 89.76, 89.80, 89.70, 74.47, 74.20),
}
# Accuracy in percent by ways and shots.
MATCHING = {
    "cosine": {(5, 1): 28.6, (5, 2): 32.8, (5, 3): 34.1, (20, 1): 10.7, (20, 5): 14.7},
    "euclidean": {(5, 1): 30.1, (5, 2): 31.0, (5, 3): 35.4},
    "poincare": {(5, 1): 28.1, (5, 2): 30.6, (5, 3): 35.0},
    "minkowski1": {(5, 1): 27.5, (5, 2): 30.5, (5, 3): 37.7},
    "minkowski3": {(5, 1): 29.1, (5, 2): 32.0, (5, 3): 35.5},
}
PRETRAINED_LAYERS = {"distilbert": 6, "bert": 12, "bert_prompt": 12}
# What picks a row or column of the tables. Everything else must be the paper preset's.
CHOICES = ("model", "learner", "data", "data.reference", "model.metric", "episode.ways", "episode.shots")
# The published ACD training pool is not always to be had; a note names the setting beside the figure.
FREE = ("model.revision", "data.train_pool")


def published(params: Mapping[str, Any]) -> dict[str, float]:
    model, data = params["model"], params["data"]
    if model == "matching_published" and data == "wikitext2":
        accuracy = MATCHING.get(params["model.metric"], {}).get((params["episode.ways"], params["episode.shots"]))
        scores = {"test/acc": accuracy} if accuracy else {}
    elif (model, params.get("learner")) in ONE_CLASS and data in ("acd", "huffpost"):
        column = 4 if data == "huffpost" else 0 if params["data.reference"] == "single" else 2
        scores = dict(zip(("test/acc", "test/f1"), ONE_CLASS[model, params["learner"]][column:]))
    else:
        return {}
    protocol = complete({key: params[key] for key in CHOICES if key in params}, Context(preset="paper")).flat()
    protocol |= {"model.layers": PRETRAINED_LAYERS.get(model), "model.heads": 12}
    if params.get("learner") == "finetune":  # the released code adapts one copy on a whole batch's support
        protocol["eval.adapt"] = "batch"
    if any(protocol.get(key) != value for key, value in params.items() if key not in FREE):
        return {}
    return {name: round(value / 100, 4) for name, value in scores.items()}
