"""`sweeper predict`."""

import sys
from argparse import Namespace
from dataclasses import asdict

from sweeper.analysis.frames import csv_text
from sweeper.cli.offer import data_settings
from sweeper.cli.output import Outcome, say
from sweeper.errors import Refusal
from sweeper.fewshot.config import Config


def predict_command(arguments: Namespace) -> Outcome:
    if not arguments.test and not (arguments.support and arguments.texts):
        raise Refusal("Give examples and texts: sweeper predict MODEL --support labelled.csv texts.csv")
    from sweeper.fewshot.exported import Predictor

    model = Predictor(arguments.model)
    if arguments.test:
        scores = model.test()
        say(", ".join(f"{name} {value:.2%}" for name, value in scores.items()))
        return 0, scores
    found = model.predict(arguments.support, arguments.texts, Config.of(data_settings(arguments.overrides)).data)
    if not arguments.json:
        rows = [
            {"text": p.text, "label": p.label, "score": p.score, **{f"score:{k}": v for k, v in p.scores.items()}}
            for p in found
        ]
        sys.stdout.write(csv_text(rows))
    return 0, {"predictions": [asdict(prediction) for prediction in found]}
