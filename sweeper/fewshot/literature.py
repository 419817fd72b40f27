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
# These keys pick a row or a column of the tables. Every other key must have the paper preset's value.
CHOICES = ("model", "learner", "data", "data.reference", "model.metric", "episode.ways", "episode.shots")
# These keys may differ. The published ACD training pool cannot always be had, and a note then says so.
FREE = ("model.revision", "data.train_pool")


def published(params: Mapping[str, Any]) -> dict[str, float]:
    """Return the paper's scores for a cell's settings, as fractions. A cell that departs from its protocol has none."""
    percentages = _matching_scores(params) or _one_class_scores(params)
    if not percentages or not _follows_protocol(params):
        return {}
    return {name: round(value / 100, 4) for name, value in percentages.items()}


def _matching_scores(params: Mapping[str, Any]) -> dict[str, float]:
    """Return the entry of Uçar et al.'s table for these settings, if it has one."""
    if params["model"] != "matching_published" or params["data"] != "wikitext2":
        return {}
    accuracy = MATCHING.get(params["model.metric"], {}).get((params["episode.ways"], params["episode.shots"]))
    return {"test/acc": accuracy} if accuracy else {}


def _one_class_scores(params: Mapping[str, Any]) -> dict[str, float]:
    """Return the entries of Hu et al.'s table for these settings, if it has them."""
    row = ONE_CLASS.get((params["model"], params.get("learner", "")))
    if row is None or params["data"] not in ("acd", "huffpost"):
        return {}
    if params["data"] == "huffpost":
        accuracy, f1 = row[4:]
    elif params["data.reference"] == "multi":
        accuracy, f1 = row[2:4]
    else:
        accuracy, f1 = row[:2]
    return {"test/acc": accuracy, "test/f1": f1}


def _follows_protocol(params: Mapping[str, Any]) -> bool:
    """Return whether every setting is as the paper has it for this row and column of its table."""
    choices = {key: params[key] for key in CHOICES if key in params}
    protocol = complete(choices, Context(preset="paper")).flat()
    protocol |= {"model.layers": PRETRAINED_LAYERS.get(params["model"]), "model.heads": 12}
    if params.get("learner") == "finetune":  # the authors' code adapts one copy on a whole batch's support
        protocol["eval.adapt"] = "batch"
    return all(protocol.get(key) == value for key, value in params.items() if key not in FREE)
