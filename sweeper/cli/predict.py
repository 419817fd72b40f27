"""`sweeper predict` adapts a model to a few labelled examples, and labels texts."""

import json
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


MODEL_KEYS = ("model.", "learner", "eval.", "precision")
"""Settings that start like these shape the model. The others say how files are read."""


def predict_command(arguments: Namespace) -> Outcome:
    """Print the predictions as CSV and, if the texts have labels, their accuracy on standard error."""
    if not arguments.test and not arguments.texts:
        raise Refusal("Give examples and texts: sweeper predict MODEL --support labelled.csv texts.csv")
    if arguments.held_out and arguments.min_accuracy is None:
        raise Refusal("--held-out needs the accuracy to reach on it, such as --min-accuracy 0.9.")
    settings = parse_data_settings(arguments.overrides, MODEL_KEYS)
    model_settings = {key: settings.pop(key) for key in list(settings) if key.startswith(MODEL_KEYS)}
    from sweeper.fewshot.predictor import Predictor, abstained, quality  # only now, since it loads torch

    model = Predictor(arguments.model, model_settings)
    if arguments.test:
        scores = model.test()
        say(", ".join(f"{name} {value:.2%}" for name, value in scores.items()))
        return 0, scores

    data_config = Config.of(settings).data
    about: dict[str, Any] = {}
    min_score = arguments.min_score or 0.0
    if arguments.min_accuracy is not None:
        found = model.threshold(arguments.min_accuracy, arguments.support, arguments.held_out, data_config)
        min_score = found.min_score
        about["threshold"] = asdict(found)
        _tell(
            f"With --min-score {min_score}, {found.answered:,} of {found.held_out:,} held-out texts are answered, "
            f"{found.accuracy:.2%} of them correctly."
        )
    predictions = model.predict(arguments.support, arguments.texts, data_config, min_score)
    if not arguments.json:
        sys.stdout.write(csv_text([_as_csv_row(prediction) for prediction in predictions]))
    if min_score:
        about["abstained"] = sum(map(abstained, predictions))
        _tell(f"{about['abstained']:,} of {len(predictions):,} texts score lower, and get no label.")
    measured = quality(predictions)
    if measured:
        _tell(_describe_quality(measured, predictions))
    return 0, {"predictions": [_as_json(prediction) for prediction in predictions], **measured, **about}


def _tell(message: str) -> None:
    """Print a line on standard error, since standard output holds the CSV."""
    print(printable(message), file=sys.stderr)


def _as_csv_row(prediction: "Prediction") -> dict[str, Any]:
    """Return the answer, each label's score, and the input's other columns. A name that is taken gets `input:`."""
    row: dict[str, Any] = {"text": prediction.text, "label": prediction.label, "score": prediction.score}
    row |= {f"score:{label}": score for label, score in prediction.scores.items()}
    for name, value in prediction.columns.items():
        while name.casefold() in ("text", "label", "score") or name.startswith("score:") or name in row:
            name = f"input:{name}"
        row[name] = _plain(value)
    return row


def _plain(value: Any) -> Any:
    """Return a cell as JSON can hold it. A date, for one, becomes text."""
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def _as_json(prediction: "Prediction") -> dict[str, Any]:
    """Return a prediction's fields, leaving out `expected` and `columns` where the input had none."""
    fields = asdict(prediction) | {"columns": _plain(prediction.columns)}
    if prediction.expected is None:
        del fields["expected"]
    if not prediction.columns:
        del fields["columns"]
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
