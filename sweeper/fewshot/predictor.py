"""Labelling a user's texts from a few examples, with an exported model or with a hub encoder as it is."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sweeper import storage
from sweeper.errors import Refusal, printable
from sweeper.fewshot import abstaining, exported, labelling, scores, stages
from sweeper.fewshot.check import as_pretrained
from sweeper.fewshot.config import Config, DataConfig
from sweeper.fewshot.data import alike, given, label_names
from sweeper.fewshot.data import corpus as corpora
from sweeper.fewshot.data.columns import clean
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.defaults import chosen_learner
from sweeper.fewshot.episodes import kind_of
from sweeper.fewshot.episodes.classify import FOLDS, held_out_by_fold
from sweeper.fewshot.families import family_of
from sweeper.fewshot.models.base import Weights
from sweeper.fewshot.trainer import Trainer
from sweeper.storage import expanded

Examples = dict[str, set[str]]
"""These are the texts of each class, with the classes in sorted order."""


@dataclass(frozen=True)
class Prediction:
    """The answer for one text."""

    text: str
    label: str | None
    """The best class. It is None for an empty text, below `min_score`, and where a lone class does not fit."""
    score: float | None
    """The best class's score."""
    scores: dict[str, float]
    """The score of every class."""
    expected: list[str] | None = None
    """The labels that the text came with, if the texts have any."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The other columns of the text's row, such as an id."""


class Predictor:
    """A model that adapts to a few labelled examples of classes that it has never seen."""

    def __init__(self, folder: str | Path, settings: Mapping[str, Any] | None = None) -> None:
        """Load an export's folder, or else an encoder by its folder or its name on the hub.

        An encoder takes `settings` such as `{"learner": "contrastive"}`; an export takes only `model.label_names`.
        """
        settings = dict(settings or {})
        self.folder = expanded(folder).resolve()
        if _is_encoder(str(folder)):
            self.stored = _untrained_encoder(str(folder), settings)
        elif fixed := sorted(settings.keys() - {"model.label_names"}):
            raise Refusal(f"{fixed[0]} is fixed in an exported model. Launch with it, and export again.")
        else:
            self.stored = exported.read(self.folder)
        self.config = self.stored.config
        self.label_names = self.config.model.label_names
        if "model.label_names" in settings:
            self.label_names = Config.of({"model.label_names": settings["model.label_names"]}).model.label_names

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

    def predict(
        self, support: Any, texts: Any, columns: DataConfig | None = None, min_score: float = 0.0
    ) -> list[Prediction]:
        """Adapt to the labelled examples in `support`, and return a prediction for each of the texts.

        `support` is a file, a DataFrame, `{label: texts}` or `(text, label)` pairs. With None, a model of
        `episode.kind=classify` uses the examples that it was scored with. `texts` is a file, a DataFrame or any
        iterable of texts. `columns` holds the `data.*` settings by which files and DataFrames are read. A text whose
        best score is below `min_score` gets no label.
        """
        if not 0 <= min_score <= 1:
            raise Refusal(f"The least score must lie between 0 and 1, not {min_score}.")
        columns = columns or DataConfig()
        examples, label_column = self._examples(support, columns)
        names = self._names(examples, columns)
        queries = given.read_queries(texts, columns, label_column)
        cleaned = [clean(text) for text in queries.texts]
        is_own = support is None and names == self.stored.names
        scores_of = self._class_scores(examples, names, cleaned, self.stored.adapted if is_own else None)
        expected = queries.labels
        if expected and columns.alike_labels == "merge":
            expected = alike.spelt_as(expected, examples)
        predictions = []
        for row, text in enumerate(queries.texts):
            class_scores = dict(scores_of.get(cleaned[row], {}))
            label, score = _answer(class_scores, min_score)
            others = {name: values[row] for name, values in (queries.others or {}).items()}
            predictions.append(
                Prediction(text, label, score, class_scores, expected[row] if expected else None, others)
            )
        return predictions

    def threshold(
        self, min_accuracy: float, support: Any = None, held_out: Any = None, columns: DataConfig | None = None
    ) -> abstaining.Threshold:
        """Return the lowest `min_score` at which the answers to held-out texts are this accurate.

        `held_out` is a file or a DataFrame of labelled texts; those of other classes count as wrong, if answered.
        Without it, the examples are held out in turn.
        """
        columns = columns or DataConfig()
        examples, _ = self._examples(support, columns)
        if len(examples) < 2:
            raise Refusal("Abstaining needs two classes or more. A lone class is answered with yes or no.")
        if held_out is None:
            answers = self._cross_validated(examples, self._names(examples, columns))
        else:
            seen = set().union(*examples.values())
            predictions = self.predict(support, held_out, columns)
            answers = [found for found in predictions if found.expected and clean(found.text) not in seen]
        judged = [(found.score, found.label in (found.expected or ())) for found in answers if found.score is not None]
        if not judged:
            raise Refusal("Abstaining needs labelled texts that are not among the examples: --held-out labelled.csv")
        return abstaining.threshold([score for score, _ in judged], [right for _, right in judged], min_accuracy)

    def _cross_validated(self, examples: Examples, names: dict[str, str]) -> list[Prediction]:
        """Return a prediction for each example, by a model that was adapted without it."""
        texts = [text for group in examples.values() for text in sorted(group, key=storage.digest)]
        labels = np.repeat(np.arange(len(examples)), [len(group) for group in examples.values()])
        if len(set(labels.tolist())) == len(labels):
            return []
        predictions = []
        for places in held_out_by_fold(labels, FOLDS):
            held = {texts[place] for place in places}
            remaining = {label: group - held or group for label, group in examples.items()}
            for text, class_scores in self._class_scores(remaining, names, sorted(held)).items():
                truth = [label for label, group in examples.items() if text in group]
                predictions.append(Prediction(text, *_answer(class_scores, 0), class_scores, truth))
        return predictions

    def _examples(self, support: Any, columns: DataConfig) -> tuple[Examples, str | None]:
        """Return the examples, and their label column. With none given, they are the model's own, or mere names."""
        if support is not None:
            return given.read_examples(support, columns)
        if self.stored.support:
            return given.read_examples(self.stored.support, DataConfig(alike_labels="keep"))
        if file := label_names.file_of(self.label_names):
            return {label: set() for label in sorted(label_names.read_descriptions(file, columns.encoding))}, None
        if self.stored.names and self.config.episode.kind == "classify":
            return {label: set() for label in sorted(self.stored.names)}, None
        raise Refusal("This model holds no examples of its own. Give labelled ones: --support labelled.csv")

    def _names(self, examples: Examples, columns: DataConfig) -> dict[str, str]:
        """Return the texts that stand for the classes. A class with neither such a text nor examples is refused."""
        names = {}
        if self.label_names:
            descriptions = self.stored.names
            if file := label_names.file_of(self.label_names):
                descriptions = label_names.read_descriptions(file, columns.encoding, examples)
                label_names.check_described(examples, descriptions, file)
            names = label_names.texts_for(examples, descriptions)
        for label, texts in examples.items():
            if not texts and label not in names:
                raise Refusal(f'Class "{label}" has no example. Give one, or describe it with model.label_names.')
        return names

    def _class_scores(
        self, examples: Examples, names: dict[str, str], queries: list[str], adapted: Weights | None = None
    ) -> dict[str, dict[str, float]]:
        """Return the score of each class, for each distinct query that is not empty."""
        example_texts = sorted(set().union(*examples.values()))
        queries = [text for text in queries if text]
        # A name has an index of its own even if it equals an example, and follows the examples, as in a sweep.
        texts = [*example_texts, *names.values()]
        known = set(texts)
        texts += [text for text in dict.fromkeys([*queries, *self.stored.background]) if text not in known]
        index_of = {text: index for index, text in reversed(list(enumerate(texts)))}
        name_index = {label: [len(example_texts) + place] for place, label in enumerate(names)}
        members = [
            np.array(sorted(index_of[text] for text in group) + name_index.get(label, []))
            for label, group in examples.items()
        ]
        query = sorted({index_of[text] for text in queries})
        background = [index_of[text] for text in self.stored.background]

        trainer = self._trainer(self._config_for(len(examples)), Texts(texts, background))
        probabilities = labelling.probabilities(trainer, members, np.array(query, np.int64), adapted)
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


def _untrained_encoder(name: str, settings: Mapping[str, Any]) -> exported.Stored:
    """Return a model that labels texts with a pretrained encoder, by default by the prototypes of its vectors."""
    try:
        return exported.Stored(stages.configure(as_pretrained(name, settings)))
    except Refusal as refusal:
        raise Refusal(f"{name} is not an exported model, so it was taken for an encoder. {refusal}") from None


def _answer(class_scores: dict[str, float], min_score: float) -> tuple[str | None, float | None]:
    """Return the best class, unless it scores too low, and its score. A lone class must score above one half."""
    if not class_scores:
        return None, None
    best = max(class_scores, key=lambda label: class_scores[label])
    score = class_scores[best]
    fits = len(class_scores) > 1 or score > 0.5
    return best if fits and score >= min_score else None, score


def abstained(prediction: Prediction) -> bool:
    """Return whether a text was left without a label because no class scored high enough."""
    return prediction.label is None and len(prediction.scores) > 1


def quality(predictions: list[Prediction]) -> dict[str, float]:
    """Return the accuracy and macro-F1 over the texts that came with a label and were answered, if there are any."""
    labelled = [found for found in predictions if found.expected and found.scores and not abstained(found)]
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
