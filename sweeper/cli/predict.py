"""`sweeper predict` adapts a model to a few labelled examples, and labels texts."""

import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sweeper.cli.data import parse_data_settings
from sweeper.cli.output import Outcome, abridged, say
from sweeper.errors import Refusal, printable
from sweeper.fewshot.config import Config
from sweeper.report.frames import csv_text

if TYPE_CHECKING:
    from sweeper.fewshot.predictor import Prediction


def predict_command(arguments: Namespace) -> Outcome:
    """Print the predictions as CSV and, if the texts have labels, their accuracy on standard error."""
    if not arguments.test and not arguments.texts:
        raise Refusal("Give examples and texts: sweeper predict MODEL --support labelled.csv texts.csv")
    from sweeper.fewshot.predictor import Predictor, quality  # only now, since it loads torch

    model = Predictor(arguments.model)
    if arguments.test:
        scores = model.test()
        say(", ".join(f"{name} {value:.2%}" for name, value in scores.items()))
        return 0, scores

    data_config = Config.of(parse_data_settings(arguments.overrides)).data
    predictions = model.predict(arguments.support, arguments.texts, data_config)
    if not arguments.json:
        sys.stdout.write(csv_text([_as_csv_row(prediction) for prediction in predictions]))
    measured = quality(predictions)
    if measured:
        print(printable(_describe_quality(measured, predictions)), file=sys.stderr)
    return 0, {"predictions": [_as_json(prediction) for prediction in predictions], **measured}


def _as_csv_row(prediction: "Prediction") -> dict[str, Any]:
    """Return a prediction's columns, with one for each label's score."""
    label_scores = {f"score:{label}": score for label, score in prediction.scores.items()}
    return {"text": prediction.text, "label": prediction.label, "score": prediction.score, **label_scores}


def _as_json(prediction: "Prediction") -> dict[str, Any]:
    """Return a prediction's fields, leaving out `expected` if the text had no label."""
    fields = asdict(prediction)
    if prediction.expected is None:
        del fields["expected"]
    return fields


def _describe_quality(measured: Mapping[str, Any], predictions: Sequence["Prediction"]) -> str:
    """Return the accuracy and F1 in words, and name the expected labels that could not be predicted."""
    text = "Accuracy {accuracy:.2%} and macro-F1 {f1:.2%}, on {labelled:,} labelled texts.".format(**measured)
    missing: set[str] = set()
    for prediction in predictions:
        if prediction.expected and len(prediction.scores) > 1:  # a single score answers yes or no for one class
            missing.update(label for label in prediction.expected if label not in prediction.scores)
    if missing:
        text += f" The support set has no example of: {abridged(sorted(missing))}."
    return text
