"""`sweeper predict`."""

import sys
from argparse import Namespace
from dataclasses import asdict

from sweeper.cli.listing import data_settings
from sweeper.cli.output import Outcome, say
from sweeper.errors import Refusal, printable
from sweeper.fewshot.config import Config
from sweeper.report.frames import csv_text


def predict_command(arguments: Namespace) -> Outcome:
    if not arguments.test and not arguments.texts:
        raise Refusal("Give examples and texts: sweeper predict MODEL --support labelled.csv texts.csv")
    from sweeper.fewshot.predictor import Predictor, quality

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
    if measured := quality(found):
        said = "Accuracy {accuracy:.2%} and macro-F1 {f1:.2%}, on {labelled:,} labelled texts.".format(**measured)
        if new := sorted(
            {label for p in found if len(p.scores) > 1 for label in p.expected or () if label not in p.scores}
        ):
            said += f" The support set has no example of: {', '.join(new[:10])}{', …' * (len(new) > 10)}."
        print(printable(said), file=sys.stderr)
    listed = [{key: value for key, value in asdict(p).items() if key != "expected" or value is not None} for p in found]
    return 0, {"predictions": listed, **measured}
