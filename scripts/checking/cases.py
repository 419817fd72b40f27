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
from sweeper.fewshot.data.user_data import Row
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.defaults import complete, entries
from sweeper.fewshot.episodes import KINDS, Episodes, draw, kind_of
from sweeper.fewshot.families import FAMILIES, Family
from sweeper.fewshot.families.base import LAYERS
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Context

WORDS = [f"w{number}" for number in range(400)]
TRAINED_PARTS = {
    "top_layer": {"model.train_layers": 1},
    "low_rank": {"model.train_layers": 2, "model.lora_rank": 2},
    "head": {"model.train_layers": 0},
}
OWN_MODEL = Path(__file__).with_name("recurrent.py")


@functools.cache
def _data(has_training_classes: bool) -> tuple[Corpus, Texts]:
    """Generate 15 classes of texts about as long as headlines, in which three words give the class away."""
    rng = np.random.default_rng(0)
    members = {
        f"c{c}": {
            " ".join([*rng.choice(WORDS[8 * c : 8 * c + 8], 3), *rng.choice(WORDS, rng.integers(3, 16))])
            for _ in range(24)
        }
        for c in range(15)
    }
    if not has_training_classes:
        rows = [Row(text, [name], None) for name in list(members)[:4] for text in members[name]]
        corpus = classify.arrange(rows, None, DataConfig())[0]
    else:
        corpus = Corpus.of(Labelled(members), split_classes(members, 0, 5))
    return corpus, Texts.of(corpus)


@functools.cache
def _encoder(folder: Path, architecture: str, full: bool) -> str:
    """Save a random encoder, tiny or of DistilBERT's size, and return its folder."""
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
    (path / "vocab.txt").write_text("\n".join(vocabulary))
    transformers.BertTokenizerFast.from_pretrained(path).save_pretrained(path)
    return str(path)


@functools.cache
def _vectors(folder: Path) -> str:
    """Save random word vectors, and return their file."""
    table = np.random.default_rng(0).normal(0, 0.65, (len(WORDS), 50)).astype(np.float32)
    (path := folder / "words.vectors").write_bytes(codec.pack({"table": table, "words": WORDS}))
    return str(path)


@dataclass(frozen=True)
class Case:
    """A case is one model with one learner on one kind of episode."""

    name: str
    params: dict[str, Any]
    family: type[Family]
    folder: Path
    full: bool

    @property
    def trains(self) -> bool:
        """Return whether this case takes training steps."""
        return not self.family.is_baseline and KINDS[self.params["episode.kind"]].has_training_classes

    def build(self, device: str, timed: bool = False) -> tuple[Trainer, Episodes]:
        """Build a trainer and one batch: at the default size for timing, or tiny and without dropout for comparing."""
        params, full = dict(self.params), timed and self.full
        if LAYERS in self.family.reads:
            architecture = "bert" if params["model"].startswith("bert") else "distilbert"
            params["model.encoder"] = _encoder(self.folder, architecture, full)
        if self.family is FAMILIES["classical"]:
            params["model.vectors"] = _vectors(self.folder)
        if self.family.is_sentence_encoder:
            params |= {"model.pooling": "mean", "model.normalize": True}
        if not full:
            params |= {"model.dropout": 0.0, "train.tasks": 2, "eval.tasks": 2, "eval.steps": 2}
        config = complete(params, Context(), Config.unchecked)
        corpus, texts = _data(kind_of(config.episode).has_training_classes)
        if not self.trains:
            config = replace(config, train=replace(config.train, epochs=0))
        trainer = Trainer(config, texts, 0, device)
        if hasattr(trainer.model, "fit"):
            trainer.model.fit([corpus.texts[text] for text in corpus.texts_in("train")])
        return trainer, draw(corpus, config.episode, "train" if self.trains else "test", config.train.tasks, 0)


def every(folder: Path, full: bool) -> Iterator[Case]:
    """Yield every model with every kind of episode and learner that suits it."""
    models = {name: (name, FAMILIES[entry["family"]]) for name, entry in entries("model").items()}
    models["recurrent"] = (f"{OWN_MODEL}:Recurrent", FAMILIES["classical"])
    for name, (model, family) in models.items():
        kinds = [family.only_kind] if family.only_kind else list(KINDS)
        for kind in kinds:
            params = {"model": model, "episode.kind": kind}
            if not family.takes_learner:
                yield Case(f"{name}/{kind}", params, family, folder, full)
                continue
            for learner, learner_class in learners.built_in().items():
                if kind not in learner_class.unsuited:
                    yield Case(f"{name}/{kind}/{learner}", params | {"learner": learner}, family, folder, full)
    for part, settings in TRAINED_PARTS.items():
        params = {"model": "distilbert", "episode.kind": "one_class", "learner": "maml", **settings}
        yield Case(f"distilbert/one_class/maml_{part}", params, FAMILIES["transformer"], folder, full)
