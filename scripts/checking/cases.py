"""Every model with every learner and kind of episode that suits it, on generated texts and random encoders."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from sweeper import codec
from sweeper.fewshot import learners
from sweeper.fewshot.config import Config, DataConfig
from sweeper.fewshot.data import classify
from sweeper.fewshot.data.corpus import Corpus, Labelled, split_classes
from sweeper.fewshot.data.own import Row
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.defaults import ONLY_KIND, complete, entries
from sweeper.fewshot.episodes import Episodes, draw
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Context

WORDS = [f"w{number}" for number in range(400)]
KINDS = ("one_class", "nway", "classify")
OWN_MODEL = Path(__file__).with_name("recurrent.py")


@functools.cache
def _data(kind: str) -> tuple[Corpus, Texts]:
    """15 classes of texts about as long as headlines, in which three words give the class away."""
    rng = np.random.default_rng(0)
    members = {
        f"c{c}": {
            " ".join([*rng.choice(WORDS[8 * c : 8 * c + 8], 3), *rng.choice(WORDS, rng.integers(3, 16))])
            for _ in range(24)
        }
        for c in range(15)
    }
    if kind == "classify":
        rows = [Row(text, [name], None) for name in list(members)[:4] for text in members[name]]
        corpus = classify.arrange(rows, None, DataConfig())[0]
    else:
        corpus = Corpus.of(Labelled(members), split_classes(members, 0, 5))
    return corpus, Texts.of(corpus)


@functools.cache
def _encoder(folder: Path, architecture: str, full: bool) -> str:
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", ",", "yes", "no", *WORDS]
    width, layers, heads = (768, 6, 12) if full else (16, 3, 4)
    shape = {"vocab_size": 30_522 if full else len(vocabulary), "initializer_range": 0.02 if full else 0.2}
    shape |= {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if architecture == "bert":
        network = transformers.BertForPreTraining(transformers.BertConfig(intermediate_size=4 * width, **shape))
    else:
        network = transformers.DistilBertForMaskedLM(transformers.DistilBertConfig(hidden_dim=4 * width, **shape))
    network.save_pretrained(path := folder / f"{architecture}-{width}")
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)}).save_pretrained(path)
    return str(path)


@functools.cache
def _vectors(folder: Path) -> str:
    table = np.random.default_rng(0).normal(0, 0.65, (len(WORDS), 50)).astype(np.float32)
    (path := folder / "words.vectors").write_bytes(codec.pack({"table": table, "words": WORDS}))
    return str(path)


@dataclass(frozen=True)
class Case:
    name: str
    params: dict[str, Any]
    family: str
    folder: Path
    full: bool

    @property
    def trains(self) -> bool:
        return self.family not in ("frozen", "tfidf") and self.params["episode.kind"] != "classify"

    def build(self, device: str, timed: bool = False) -> tuple[Trainer, Episodes]:
        """A trainer and one batch. Comparing takes tiny encoders, two tasks and no dropout; timing, the defaults."""
        params, full = dict(self.params), timed and self.full
        if self.family in ("transformer", "encoder", "frozen"):
            architecture = "bert" if params["model"].startswith("bert") else "distilbert"
            params["model.encoder"] = _encoder(self.folder, architecture, full)
        if self.family == "classical":
            params["model.vectors"] = _vectors(self.folder)
        if self.family == "encoder":
            params |= {"model.pooling": "mean", "model.normalize": True}
        if not full:
            params |= {"model.dropout": 0.0, "train.tasks": 2, "eval.tasks": 2, "eval.steps": 2}
        config = complete(params, Context(), Config.unchecked)
        corpus, texts = _data(config.episode.kind)
        trainer = Trainer(
            config if self.trains else replace(config, train=replace(config.train, epochs=0)), texts, 0, device
        )
        if hasattr(trainer.model, "fit"):
            trainer.model.fit([corpus.texts[text] for text in corpus.texts_in("train")])
        return trainer, draw(corpus, config.episode, "train" if self.trains else "test", config.train.tasks, 0)


def every(folder: Path, full: bool) -> Iterator[Case]:
    models = {name: (name, entry["family"]) for name, entry in entries("model").items()}
    models["recurrent"] = (f"{OWN_MODEL}:Recurrent", "classical")
    for name, (model, family) in models.items():
        for kind in [ONLY_KIND[family]] if family in ONLY_KIND else KINDS:
            params = {"model": model, "episode.kind": kind}
            if family in ("matching", "frozen", "tfidf"):
                yield Case(f"{name}/{kind}", params, family, folder, full)
                continue
            for learner in (learner for learner, found in learners.built_in().items() if kind not in found.unsuited):
                yield Case(f"{name}/{kind}/{learner}", params | {"learner": learner}, family, folder, full)
