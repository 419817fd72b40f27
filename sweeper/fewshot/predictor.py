"""An exported model, or a hub encoder as it is, at work on a user's own examples and texts."""

import json
import sys
from collections.abc import Mapping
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
from sweeper.fewshot.data import own, tables
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.defaults import chosen_learner
from sweeper.fewshot.trainer import Trainer
from sweeper.storage import expanded


@dataclass(frozen=True)
class Prediction:
    text: str
    label: str | None
    """None for an empty text, or where a lone class is judged not to fit."""
    score: float | None
    scores: dict[str, float]
    expected: list[str] | None = None
    """The labels that the text came with, if the texts have any."""


def quality(predictions: list[Prediction]) -> dict[str, float]:
    """Accuracy and macro-F1 over the texts that came with a label; empty if none did.

    Any of a text's labels is right. With a lone class, every other label stands for "not that class".
    """
    pairs = []
    for found in (found for found in predictions if found.expected and found.scores):
        right = [label if len(found.scores) > 1 or label in found.scores else None for label in found.expected or ()]
        pairs.append((found.label if found.label in right else right[0], found.label))
    if not pairs:
        return {}
    index = {label: number for number, label in enumerate({label: None for pair in pairs for label in pair})}
    truth, answers = np.array([[index[label] for label in pair] for pair in pairs]).T
    return {"accuracy": float(np.mean(truth == answers)), "f1": scores.macro_f1(truth, answers), "labelled": len(pairs)}


def _is_encoder(name: str) -> bool:
    """A hub name, or a folder that `save_pretrained` wrote."""
    path = expanded(name)
    if not path.exists():
        return (
            not name.startswith((".", "/", "~"))
            and name.count("/") <= 1
            and not (path.parent.name and path.parent.exists())
        )
    try:
        return "model_type" in json.loads((path / "config.json").read_bytes())
    except (OSError, ValueError, TypeError):
        return False


class Predictor:
    """It adapts to a few labelled examples of classes that it has never seen."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = expanded(folder).resolve()
        if not _is_encoder(str(folder)):
            self.stored = exported.read(self.folder)
        else:
            try:
                self.stored = exported.Stored(stages.configure(as_pretrained(str(folder))))
            except Refusal as refusal:
                raise Refusal(f"{folder} is not an exported model, so it was taken for an encoder. {refusal}") from None
        self.config, self.seed, self.threads = self.stored.config, self.stored.seed, self.stored.threads

    def _trainer(self, config: Config, texts: Texts) -> Trainer:
        trainer = Trainer(config, texts, self.seed, "cuda" if torch.cuda.is_available() else "cpu")
        trainer.model.notify = lambda message: print(printable(message), file=sys.stderr)
        trainer.model.load(self.stored.snapshot)
        return trainer

    def test(self) -> dict[str, float]:
        """Score the trial's own test episodes again."""
        if not (path := self.folder / exported.TEST_DATA).exists():
            raise Refusal(f"{path} is missing, so the test cannot be repeated. Predicting does not need it.")
        corpus, before = corpora.load(str(path)), torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            trainer = self._trainer(self.config, Texts.of(corpus))
            return stages.measure(trainer, corpus, "test", self.config.eval, self.seed)[0]
        finally:
            torch.set_num_threads(before)

    def _config_for(self, classes: int) -> Config:
        config = self.config
        if classes < 2 and config.episode.kind != "one_class":
            raise Refusal("An N-way model chooses among classes; give examples of at least two.")
        jointly = classes > 1 and config.model.family == "encoder" and "nway" not in chosen_learner(config).unsuited
        if jointly and config.episode.kind == "one_class":
            return replace(config, episode=replace(config.episode, kind="nway"))
        return config

    def predict(self, support: Any, texts: Any, columns: DataConfig | None = None) -> list[Prediction]:
        """Each is a file or a DataFrame; or `{label: texts}` or `(text, label)` pairs, and any iterable of texts.

        With `support=None`, a model of `episode.kind=classify` uses the examples that it was scored with.
        """
        columns = columns or DataConfig()
        if support is None and not self.stored.support:
            raise Refusal("This model holds no examples of its own. Give labelled ones: --support labelled.csv")
        examples, label_column = _examples(self.stored.support if support is None else support, columns)
        texts, expected = _texts(texts, columns, label_column)
        cleaned = [own.clean(text) for text in texts]
        known = sorted(set().union(*examples.values()))
        every = dict.fromkeys([*known, *filter(None, cleaned), *self.stored.background])
        position = {text: index for index, text in enumerate(every)}
        members = [np.array(sorted(position[text] for text in found)) for found in examples.values()]
        query = np.array(sorted({position[text] for text in cleaned if text}), np.int64)
        background = [position[text] for text in self.stored.background]
        trainer = self._trainer(self._config_for(len(members)), Texts(list(position), background))
        rows = dict(zip(query.tolist(), labelling.probabilities(trainer, members, query).tolist()))
        found = []
        for text, clean, labels in zip(texts, cleaned, expected or [None] * len(texts)):
            by_class = dict(zip(examples, rows[position[clean]])) if clean else {}
            best = max(by_class, key=by_class.__getitem__, default=None)
            fits = best is not None and (len(by_class) > 1 or by_class[best] > 0.5)
            found.append(Prediction(text, best if fits else None, by_class.get(best or ""), by_class, labels))
        return found


def _columns(frame: Any) -> tables.Columns:
    return {tables.canonical(name): list(values) for name, values in frame.items()}


def _texts(given: Any, config: DataConfig, label_column: str | None) -> tuple[list[Any], list[Any] | None]:
    """The texts, and their labels where a column is named as the support set's is, or as labels usually are."""
    if isinstance(given, str | Path):
        path = expanded(given)
        columns = own.read_columns(path, config.text)
    elif hasattr(given, "columns"):
        path, columns = Path("The DataFrame"), _columns(given)
    else:
        return list(given), None
    text = own.choose(columns, "text", config.text, path)
    texts = own.texts_of(columns, text, path) if isinstance(given, str | Path) else columns[text]
    usual = [name for name in columns if name in tables.LABEL_NAMES]
    wanted = [tables.canonical(config.label or label_column or "label"), "label", *usual * (len(usual) == 1)]
    label = next((name for name in wanted if name in columns and name != text), None)
    return texts, own.labels_of(columns[label], config.separator, []) if label else None


def _examples(support: Any, config: DataConfig) -> tuple[dict[str, set[str]], str | None]:
    """Texts by label, and the column that held the labels."""
    members: dict[str, set[str]] = {}
    column = None
    if isinstance(support, str | Path):
        data = own.read(expanded(support), config)
        members, column = data.members, data.columns["label"]
    else:
        if hasattr(support, "columns"):
            found, where = _columns(support), Path("The DataFrame")
            column = own.choose(found, "label", config.label, where)
            support = zip(found[own.choose(found, "text", config.text, where)], found[column])
        elif isinstance(support, Mapping):
            support = [
                (text, label)
                for label, texts in support.items()
                for text in ([texts] if isinstance(texts, str) else texts)
            ]
        for pair in support:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise Refusal(f"support must hold (text, label) pairs, not {pair!r:.60}.")
            if (text := own.clean(pair[0])) and (label := own.clean(pair[1])):
                members.setdefault(label, set()).add(text)
    if not members:
        raise Refusal("The support set has no labelled example.")
    return dict(sorted(members.items())), column
