"""Writes a trained model as a folder to take away, and reads such a folder back."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot import stages, user_code
from sweeper.fewshot.config import Config
from sweeper.fewshot.data.corpus import Corpus
from sweeper.fewshot.episodes import draw
from sweeper.fewshot.learners.base import Learner
from sweeper.fewshot.models.base import Adaptable, Weights
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Params, Trial

FORMAT = 3
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
ADAPTED = "adapted.safetensors"
VOCABULARY = "vocabulary.json"
TEST_DATA = "test_data.corpus"


@dataclass(frozen=True)
class Stored:
    """An exported model, as it was read from its folder."""

    config: Config
    snapshot: dict[str, Any] = field(default_factory=lambda: {"weights": {}})
    """This is the model's trained state, in the form that its `load` takes."""
    seed: int = 0
    threads: int = 1
    background: list[str] = field(default_factory=list)
    """These texts stand in for the negative examples that a single class lacks."""
    support: list[list[str]] = field(default_factory=list)
    """Under `episode.kind=classify`, these are the examples that the seed drew, each as `[text, label]`."""
    names: dict[str, str] = field(default_factory=dict)
    """Under `model.label_names`, these texts stood for the classes."""
    adapted: Weights | None = None
    """These are a classifier's weights after its steps on `support`, so that predicting need not repeat them."""


def export(params: Params, state: dict[str, Any], trial: Trial, folder: Path) -> None:
    """Write the model that `fit` returned as `state` into a folder, with all that it needs to run elsewhere."""
    trainer, corpus = stages.build(params, trial)
    files = trainer.model.export(folder) | _copy_user_code(params, folder)
    _write_weights(trainer, state, folder)

    settings = {key: value for key, value in params.items() if key not in ("data", "data.test", *files)}
    if "model.encoder" in files:
        settings.pop("model.revision", None)
    examples, example_rows = _training_examples(trainer, corpus, trial.seed)
    if settings.get("model.label_names"):
        settings["model.label_names"] = True
        examples["names"] = corpus.name_texts()
    if trainer.config.episode.kind == "classify" and trainer.learner.adapts:
        adapted = trainer.adapted(draw(corpus, trainer.config.episode, "test", 1, trial.seed))
        save_file({name: weight.cpu().contiguous() for name, weight in adapted.items()}, folder / ADAPTED)
        examples["is_adapted"] = True
    (folder / TEST_DATA).write_bytes(corpus.only("test", example_rows).to_bytes())
    content = {"format": FORMAT, "seed": trial.seed, "threads": trial.threads, "params": settings, "files": files}
    (folder / CONFIG).write_text(json.dumps(content | examples, indent=2))


def _copy_user_code(params: Params, folder: Path) -> dict[str, str]:
    """Copy the user's own model and learner into the folder. Return each one's main file, by its setting."""
    main_files = {}
    for kind in ("model", "learner"):
        source = params.get(f"{kind}.source")
        if not source:
            continue
        code = user_code.files(Path(source))
        names = [f"{kind}/{name}" for name in code] if len(code) > 1 else [f"{kind}.py"]
        for name, text in zip(names, code.values()):
            storage.write(folder / name, text, durable=False)
        main_files[f"{kind}.source"] = names[0]
    return main_files


def _write_weights(trainer: Trainer, state: dict[str, Any], folder: Path) -> None:
    """Write the model's tensors, and the rest of its state as JSON. An untrained model's are its initial ones."""
    trainer.model.load(state["model"])
    snapshot = dict(state["model"] if state["epochs"] else trainer.model.snapshot())
    weights = {name: tensor.contiguous() for name, tensor in snapshot.pop("weights").items()}
    save_file(weights, folder / WEIGHTS)
    (folder / VOCABULARY).write_text(json.dumps(snapshot))


def _training_examples(trainer: Trainer, corpus: Corpus, seed: int) -> tuple[dict[str, Any], list[int]]:
    """Return the training texts that the model needs in order to predict, and their rows in the corpus."""
    episode = trainer.config.episode
    if episode.kind == "classify":
        drawn = draw(corpus, episode, "test", 1, seed)
        names = [] if corpus.names is None else corpus.names.tolist()
        pairs = [pair for pair in zip(drawn.support[0].tolist(), drawn.support_labels[0]) if pair[0] not in names]
        support = [[corpus.texts[row], corpus.classes[label]] for row, label in pairs]
        rows = [row for row, _ in pairs]
        return {"support": support}, rows
    if episode.kind == "one_class" and _may_use_prototypes(trainer):
        rows = corpus.background.tolist()
        return {"background": [corpus.texts[row] for row in rows]}, rows
    return {}, []


def _may_use_prototypes(trainer: Trainer) -> bool:
    """Return whether predicting may build a prototype of the negative class, for which it needs texts."""
    if not isinstance(trainer.model, Adaptable):
        return False
    uses_own_head = type(trainer.learner).start is Learner.start and "source" not in trainer.config.own
    return not (uses_own_head and trainer.model.reads_pairs)


def read(folder: Path) -> Stored:
    """Read an exported model. A folder with a missing or damaged file is refused."""
    try:
        content = json.loads((folder / CONFIG).read_text())
        storage.check_format(content["format"], FORMAT, folder / CONFIG)
        files = {key: str(folder / name) for key, name in content["files"].items()}
        for path in files.values():
            if not Path(path).exists():
                raise FileNotFoundError(f"{path} is missing")
        snapshot = json.loads((folder / VOCABULARY).read_text())
        snapshot["weights"] = load_file(folder / WEIGHTS)
        return Stored(
            config=stages.configure(content["params"] | files),
            snapshot=snapshot,
            seed=content["seed"],
            threads=content["threads"],
            background=content.get("background", []),
            support=content.get("support", []),
            names=content.get("names", {}),
            adapted=load_file(folder / ADAPTED) if content.get("is_adapted") else None,
        )
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise Refusal(f"{folder} is not a whole exported model ({error}). Write one with `sweeper export`.") from None
