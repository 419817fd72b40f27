"""A trained model as a folder to take away, and what can be done with it there."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot import stages
from sweeper.fewshot.config import Config, DataConfig
from sweeper.fewshot.data import corpus as corpora
from sweeper.fewshot.data import own, tables
from sweeper.fewshot.data.corpus import Ints
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import Episodes
from sweeper.fewshot.models.baseline import Baseline
from sweeper.fewshot.trainer import Trainer
from sweeper.storage import expanded
from sweeper.trial import Params, Trial

FORMAT = 1
REFERENCES = 3  # a one-class model's score for a class is averaged over this many of its examples as the reference
TEXTS_AT_ONCE = 256


def export(params: Params, state: dict[str, Any], trial: Trial, folder: Path) -> None:
    trainer, corpus = stages.build(params, trial)
    files = trainer.model.export(folder)
    if source := trainer.config.model.source:
        shutil.copyfile(source, folder / "model.py")
        files["model.source"] = "model.py"
    snapshot = dict(state["model"])
    save_file(
        {name: tensor.contiguous() for name, tensor in snapshot.pop("weights").items()}, folder / "model.safetensors"
    )
    (folder / "vocabulary.json").write_text(json.dumps(snapshot))
    settings = {key: value for key, value in params.items() if key != "data" and key not in files}
    if "model.encoder" in files:
        settings.pop("model.revision", None)
    (folder / "test_data.corpus").write_bytes(corpus.only("test").to_bytes())
    content = {"format": FORMAT, "seed": trial.seed, "threads": trial.threads, "params": settings, "files": files}
    (folder / "config.json").write_text(json.dumps(content, indent=2))


@dataclass(frozen=True)
class Prediction:
    text: str
    label: str | None
    """None for an empty text, or where a lone class is judged not to fit."""
    score: float | None
    scores: dict[str, float]


class Predictor:
    """An exported model. It adapts to a few labelled examples of classes that it has never seen."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = folder = expanded(folder).resolve()
        try:
            content = json.loads((folder / "config.json").read_text())
            storage.check_format(content["format"], FORMAT, folder / "config.json")
            files = {key: str(folder / name) for key, name in content["files"].items()}
            self.config, self.seed, self.threads = (
                Config.of(content["params"] | files),
                content["seed"],
                content["threads"],
            )
            weights = load_file(folder / "model.safetensors")
            self.snapshot = json.loads((folder / "vocabulary.json").read_text()) | {"weights": weights}
            for name in files.values():
                Path(name).stat()
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise Refusal(
                f"{folder} is not a whole exported model ({error}). Write one with `sweeper export`."
            ) from None

    def _trainer(self, texts: Texts) -> Trainer:
        trainer = Trainer(self.config, texts, self.seed, "cuda" if torch.cuda.is_available() else "cpu")
        trainer.model.load(self.snapshot)
        return trainer

    def test(self) -> dict[str, float]:
        """Score the trial's own test episodes again."""
        if not (path := self.folder / "test_data.corpus").exists():
            raise Refusal(f"{path} is missing, so the test cannot be repeated. Predicting does not need it.")
        corpus, before = corpora.load(str(path)), torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            return stages.measure(self._trainer(Texts(corpus.texts)), corpus, "test", self.config.eval, self.seed)[0]
        finally:
            torch.set_num_threads(before)

    def predict(self, support: Any, texts: Any, columns: DataConfig | None = None) -> list[Prediction]:
        """Each is a file or a DataFrame; or `{label: texts}` or `(text, label)` pairs, and any iterable of texts."""
        columns = columns or DataConfig()
        examples = _examples(support, columns)
        if isinstance(texts, str | Path):
            texts = own.read_texts(expanded(texts), columns.text)
        elif hasattr(texts, "columns"):
            texts = _column(texts, "text", columns.text)
        texts = list(texts)
        cleaned = [own.clean(text) for text in texts]
        known = sorted(set().union(*examples.values()))
        position = {text: index for index, text in enumerate(dict.fromkeys([*known, *filter(None, cleaned)]))}
        members = [np.array(sorted(position[text] for text in found)) for found in examples.values()]
        if len(members) < 2 and self.config.episode.kind == "nway":
            raise Refusal("An N-way model chooses among classes; give examples of at least two.")
        query = np.array(sorted({position[text] for text in cleaned if text}), np.int64)
        trainer = self._trainer(Texts(list(position)))
        score = (
            _one_against_rest
            if self.config.episode.kind == "one_class" and self.config.model.family not in ("frozen", "tfidf")
            else _jointly
        )
        rows = dict(zip(query.tolist(), score(trainer, members, query).tolist() if len(query) else ()))
        found = []
        for text, clean in zip(texts, cleaned):
            scores = dict(zip(examples, rows[position[clean]])) if clean else {}
            best = max(scores, key=scores.__getitem__, default=None)
            fits = best is not None and (len(scores) > 1 or scores[best] > 0.5)
            found.append(Prediction(text, best if fits else None, scores.get(best or ""), scores))
        return found


def _column(frame: Any, role: str, given: str | None) -> list[Any]:
    found = {tables.canonical(name): list(values) for name, values in frame.items()}
    return found[own.choose(found, role, given, Path("The DataFrame"))]


def _examples(support: Any, columns: DataConfig) -> dict[str, set[str]]:
    if isinstance(support, str | Path):
        members = own.read(expanded(support), columns).members
    else:
        members = {}
        if hasattr(support, "columns"):
            support = zip(_column(support, "text", columns.text), _column(support, "label", columns.label))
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
    return dict(sorted(members.items()))


def _episode(ways: int, reference: int, support: Ints, labels: Ints, query: Ints) -> Episodes:
    return Episodes(
        np.arange(ways)[None], np.array([reference]), support[None], labels[None], query[None], 0 * query[None]
    )


def _softmax(scores: np.ndarray) -> np.ndarray:
    return torch.from_numpy(scores).double().softmax(-1).numpy()


def _jointly(trainer: Trainer, members: Sequence[Ints], query: Ints) -> np.ndarray:
    """`[queries, classes]`, from one episode that holds every class."""
    support, labels = np.concatenate(members), np.repeat(np.arange(len(members)), [len(found) for found in members])
    parts = np.array_split(query, -(len(query) // -TEXTS_AT_ONCE))
    if isinstance(model := trainer.model, Baseline):
        lone = len(members) == 1  # then it is weighed against the background
        scores = np.vstack([model.classify(support, labels + lone, part, len(members) + lone) for part in parts])
        return _softmax(10 * scores)[:, int(lone) :]  # cosines are close together; the factor only spreads them
    order = np.random.default_rng(0).permutation(len(support))
    episodes = [_episode(len(members), 0, support[order], labels[order], part) for part in parts]
    scores = np.vstack([trainer.scores(episode, trainer.config.eval)[0][0] for episode in episodes])
    return _softmax(scores - np.log(np.bincount(labels)))  # attention is summed by class, which favours large ones


def _one_against_rest(trainer: Trainer, members: Sequence[Ints], query: Ints) -> np.ndarray:
    """Each class gets balanced tasks of its own, as in training; a class's score is its mean probability."""
    rng, how = np.random.default_rng(0), trainer.config.eval
    most = max(1, trainer.config.episode.support)
    scores = np.zeros((len(query), len(members)))
    for index, own_texts in enumerate(members):
        others = np.setdiff1d(np.concatenate(members), own_texts)
        references = rng.permutation(own_texts)[:REFERENCES]
        for reference in references:
            positives = rng.permutation(own_texts[own_texts != reference] if len(own_texts) > 1 else own_texts)[:most]
            negatives = rng.permutation(others)[:most]
            count = max(len(positives), len(negatives))
            support = np.concatenate([np.resize(side, count * bool(len(side))) for side in (positives, negatives)])
            labels = (np.arange(len(support)) < count).astype(np.int64)
            adapting = how if len(negatives) else how.model_copy(update={"steps": 0})
            for start in range(0, len(query), TEXTS_AT_ONCE):
                episode = _episode(2, reference, support, labels, query[start : start + TEXTS_AT_ONCE])
                scores[start : start + TEXTS_AT_ONCE, index] += _softmax(trainer.scores(episode, adapting)[0][0])[
                    :, 1
                ] / len(references)
    return scores / np.maximum(scores.sum(1, keepdims=True), 1e-300) if len(members) > 1 else scores
