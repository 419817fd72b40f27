"""A trained model as a folder to take away: writing one, and reading it back."""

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
from sweeper.fewshot.episodes import draw
from sweeper.fewshot.learners.base import Learner
from sweeper.fewshot.models.base import Adaptable
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Params, Trial

FORMAT = 2
TEST_DATA = "test_data.corpus"


@dataclass(frozen=True)
class Stored:
    config: Config
    snapshot: dict[str, Any] = field(default_factory=lambda: {"weights": {}})
    seed: int = 0
    threads: int = 1
    background: list[str] = field(default_factory=list)
    """Stand-ins for the negatives that a lone class lacks."""
    support: list[list[str]] = field(default_factory=list)
    """Of `episode.kind=classify`: the examples that its seed drew, as `[text, label]`."""


def export(params: Params, state: dict[str, Any], trial: Trial, folder: Path) -> None:
    trainer, corpus = stages.build(params, trial)
    config, model = trainer.config, trainer.model
    files = model.export(folder)
    for key in ("model", "learner"):
        if source := params.get(f"{key}.source"):
            code = user_code.files(Path(source))
            names = [f"{key}/{name}" for name in code] if len(code) > 1 else [f"{key}.py"]
            for name, text in zip(names, code.values()):
                storage.write(folder / name, text, durable=False)
            files[f"{key}.source"] = names[0]
    model.load(state["model"])
    snapshot = dict(state["model"] if state["epochs"] else model.snapshot())
    save_file(
        {name: tensor.contiguous() for name, tensor in snapshot.pop("weights").items()}, folder / "model.safetensors"
    )
    (folder / "vocabulary.json").write_text(json.dumps(snapshot))
    settings = {key: value for key, value in params.items() if key not in ("data", "data.test", *files)}
    if "model.encoder" in files:
        settings.pop("model.revision", None)
    content = {"format": FORMAT, "seed": trial.seed, "threads": trial.threads, "params": settings, "files": files}
    needed: list[int] = []
    if config.episode.kind == "classify":
        drawn = draw(corpus, config.episode, "test", 1, trial.seed)
        needed = drawn.support[0].tolist()
        content["support"] = [[corpus.texts[t], corpus.classes[c]] for t, c in zip(needed, drawn.support_labels[0])]
    elif config.episode.kind == "one_class" and isinstance(model, Adaptable) and _may_use_prototypes(trainer):
        needed = corpus.background.tolist()
        content["background"] = [corpus.texts[text] for text in needed]
    (folder / TEST_DATA).write_bytes(corpus.only("test", needed).to_bytes())
    (folder / "config.json").write_text(json.dumps(content, indent=2))


def _may_use_prototypes(trainer: Trainer) -> bool:
    """Training texts go into an export only where it may need them."""
    as_it_is = type(trainer.learner).start is Learner.start and "source" not in trainer.config.own
    return not (as_it_is and trainer.model.reads_pairs)


def read(folder: Path) -> Stored:
    try:
        content = json.loads((folder / "config.json").read_text())
        storage.check_format(content["format"], FORMAT, folder / "config.json")
        files = {key: str(folder / name) for key, name in content["files"].items()}
        for name in files.values():
            Path(name).stat()
        weights = load_file(folder / "model.safetensors")
        return Stored(
            stages.configure(content["params"] | files),
            json.loads((folder / "vocabulary.json").read_text()) | {"weights": weights},
            content["seed"],
            content["threads"],
            content.get("background", []),
            content.get("support", []),
        )
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise Refusal(f"{folder} is not a whole exported model ({error}). Write one with `sweeper export`.") from None
