"""Labelling a user's texts from a few examples, with an exported model or with a hub encoder as it is."""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sweeper.errors import Refusal, printable
from sweeper.fewshot import exported, labelling, scores, stages
from sweeper.fewshot.check import as_pretrained
from sweeper.fewshot.config import Config, DataConfig
from sweeper.fewshot.data import corpus as corpora
from sweeper.fewshot.data import given
from sweeper.fewshot.data.columns import clean
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.defaults import chosen_learner
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.families import family_of
from sweeper.fewshot.trainer import Trainer
from sweeper.storage import expanded


@dataclass(frozen=True)
class Prediction:
    """The answer for one text."""

    text: str
    label: str | None
    """The best class. It is None for an empty text, and where a lone class is judged not to fit."""
    score: float | None
    """The best class's score."""
    scores: dict[str, float]
    """The score of every class."""
    expected: list[str] | None = None
    """The labels that the text came with, if the texts have any."""


class Predictor:
    """A model that adapts to a few labelled examples of classes that it has never seen."""

    def __init__(self, folder: str | Path) -> None:
        """Load an export's folder, or else an encoder by its folder or its name on the hub."""
        self.folder = expanded(folder).resolve()
        self.stored = _untrained_encoder(str(folder)) if _is_encoder(str(folder)) else exported.read(self.folder)
        self.config = self.stored.config

    def test(self) -> dict[str, float]:
        """Score the trial's own test episodes again."""
        path = self.folder / exported.TEST_DATA
        if not path.exists():
            raise Refusal(f"{path} is missing, so the test cannot be repeated. Predicting does not need it.")
        corpus = corpora.load(str(path))
        threads_before = torch.get_num_threads()
        torch.set_num_threads(self.stored.threads)  # the last digits of a sum depend on the number of threads
        try:
            trainer = self._trainer(self.config, Texts.of(corpus))
            return stages.measure(trainer, corpus, "test", self.config.eval, self.stored.seed)[0]
        finally:
            torch.set_num_threads(threads_before)

    def predict(self, support: Any, texts: Any, columns: DataConfig | None = None) -> list[Prediction]:
        """Adapt to the labelled examples in `support`, and return a prediction for each of the texts.

        `support` is a file, a DataFrame, `{label: texts}` or `(text, label)` pairs. With None, a model of
        `episode.kind=classify` uses the examples that it was scored with. `texts` is a file, a DataFrame or any
        iterable of texts. `columns` holds the `data.*` settings by which files and DataFrames are read.
        """
        if support is None:
            if not self.stored.support:
                raise Refusal("This model holds no examples of its own. Give labelled ones: --support labelled.csv")
            support = self.stored.support
        columns = columns or DataConfig()
        examples, label_column = given.read_examples(support, columns)
        texts, expected = given.read_queries(texts, columns, label_column)
        cleaned = [clean(text) for text in texts]
        scores_of = self._class_scores(examples, [text for text in cleaned if text])
        predictions = []
        for row, text in enumerate(texts):
            class_scores = dict(scores_of.get(cleaned[row], {}))
            predictions.append(_prediction(text, class_scores, expected[row] if expected else None))
        return predictions

    def _class_scores(self, examples: dict[str, set[str]], queries: list[str]) -> dict[str, dict[str, float]]:
        """Return the score of each class, for each distinct query."""
        example_texts = sorted(set().union(*examples.values()))
        texts = list(dict.fromkeys([*example_texts, *queries, *self.stored.background]))
        index_of = {text: index for index, text in enumerate(texts)}
        members = [np.array(sorted(index_of[text] for text in group)) for group in examples.values()]
        query = sorted({index_of[text] for text in queries})
        background = [index_of[text] for text in self.stored.background]

        trainer = self._trainer(self._config_for(len(examples)), Texts(texts, background))
        probabilities = labelling.probabilities(trainer, members, np.array(query, np.int64))
        return {texts[index]: dict(zip(examples, row)) for index, row in zip(query, probabilities.tolist())}

    def _config_for(self, classes: int) -> Config:
        """Return the settings for so many classes. A one-class sentence encoder takes several in one N-way episode."""
        config = self.config
        if not kind_of(config.episode).has_reference:
            if classes < 2:
                raise Refusal("An N-way model chooses among classes; give examples of at least two.")
            return config
        if classes > 1 and family_of(config).is_sentence_encoder and "nway" not in chosen_learner(config).unsuited:
            return replace(config, episode=replace(config.episode, kind="nway"))
        return config

    def _trainer(self, config: Config, texts: Texts) -> Trainer:
        """Return the stored model, built for these texts."""
        trainer = Trainer(config, texts, self.stored.seed, "cuda" if torch.cuda.is_available() else "cpu")
        trainer.model.notify = lambda message: print(printable(message), file=sys.stderr)
        trainer.model.load(self.stored.snapshot)
        return trainer


def _is_encoder(name: str) -> bool:
    """Return whether the name is that of a hub model, or of a folder that `save_pretrained` wrote."""
    path = expanded(name)
    if not path.exists():
        in_local_folder = bool(path.parent.name) and path.parent.exists()
        looks_like_path = name.startswith((".", "/", "~")) or name.count("/") > 1 or in_local_folder
        return not looks_like_path
    try:
        return "model_type" in json.loads((path / "config.json").read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def _untrained_encoder(name: str) -> exported.Stored:
    """Return a model that labels texts by the prototypes of a pretrained encoder's vectors."""
    try:
        return exported.Stored(stages.configure(as_pretrained(name)))
    except Refusal as refusal:
        raise Refusal(f"{name} is not an exported model, so it was taken for an encoder. {refusal}") from None


def _prediction(text: str, class_scores: dict[str, float], expected: list[str] | None) -> Prediction:
    """Return the prediction of the best class. A lone class must score above one half."""
    if not class_scores:
        return Prediction(text, None, None, class_scores, expected)
    best = max(class_scores, key=lambda label: class_scores[label])
    fits = len(class_scores) > 1 or class_scores[best] > 0.5
    return Prediction(text, best if fits else None, class_scores[best], class_scores, expected)


def quality(predictions: list[Prediction]) -> dict[str, float]:
    """Return the accuracy and macro-F1 over the texts that came with a label, or nothing if none did."""
    labelled = [prediction for prediction in predictions if prediction.expected and prediction.scores]
    if not labelled:
        return {}
    index_of: dict[str | None, int] = {}
    truth = np.array([index_of.setdefault(_true_label(prediction), len(index_of)) for prediction in labelled])
    answers = np.array([index_of.setdefault(prediction.label, len(index_of)) for prediction in labelled])
    accuracy = float(np.mean(truth == answers))
    return {"accuracy": accuracy, "f1": scores.macro_f1(truth, answers), "labelled": len(labelled)}


def _true_label(prediction: Prediction) -> str | None:
    """Return the label that a prediction is judged against. Any of its text's labels is right."""
    right: list[str | None] = list(prediction.expected or ())
    if len(prediction.scores) == 1:  # with a lone class, every other label means "not that class"
        right = [label if label in prediction.scores else None for label in right]
    return prediction.label if prediction.label in right else right[0]
