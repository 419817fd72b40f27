import pytest

from sweeper import codec
from sweeper.fewshot import objective, stages
from sweeper.fewshot.data import corpus
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import draw
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Context, Params, Stop, Trial

USUAL_ENCODER = {"distilbert": "distilbert", "bert": "bert", "bert_prompt": "bert", "frozen": "bert", "encoder": "bert"}


class MemoryTrial(Trial):
    """A final trial that keeps what it is given. It is paused at one step, and restores a given checkpoint."""

    seed = 3
    role = "final"
    threads = 1
    gpus = 0

    def __init__(self, pause_at=None, checkpoint=None):
        self.pause_at = pause_at
        self.checkpoint = checkpoint
        self.reports = []
        self.attached = {}

    def report(self, step, metrics):
        self.reports.append((step, metrics))
        if step == self.pause_at:
            raise Stop

    def attach(self, name, value):
        self.attached[name] = value

    def warn(self, message):
        pass

    def save(self, state):
        self.checkpoint = codec.pack(state)

    def restore(self):
        return self.checkpoint and codec.unpack(self.checkpoint)


def configured(params):
    """Check some settings, and return their configuration and corpus."""
    checked = objective.check(Params(params), Context())
    config = stages.configure({**checked.params, **{name: str(path) for name, path in checked.files.items()}})
    return config, corpus.load(config.data.name)


def tiny_params(tiny, model, **settings):
    """Return the settings of a tiny model, named `name` or `name/architecture`. `train__lr` stands for `train.lr`."""
    if ":" in model:  # a user's file.py:Class
        name, encoder = model, ""
    else:
        name, _, encoder = model.partition("/")
    params = {"model": name, "data": str(tiny / "topics.csv")}
    if encoder or name in USUAL_ENCODER:
        params["model.encoder"] = str(tiny / (encoder or USUAL_ENCODER[name]))
    elif name in ("sn", "owp", "ca", "bica") or ":" in name:
        params["model.vectors"] = str(tiny / "vectors.txt")
    if name.startswith("matching"):
        params["episode.ways"] = 3
    return params | {key.replace("__", "."): value for key, value in settings.items()}


@pytest.fixture
def train(launch, tiny):
    """Return a function that launches a model for a few steps."""

    def run(model, *more, expect=0):
        short = [] if model in ("frozen", "tfidf") else ["train.epochs=2", "train.batches=3", "select.batches=2"]
        settings = [f"{key}={value}" for key, value in tiny_params(tiny, model).items()]
        return launch(*settings, *short, "eval.batches=3", "seeds=1", "resources.cpus=1", *more, expect=expect)

    return run


def mean(answer, name="test/acc"):
    """Return the mean of a score in a launch's first cell."""
    return answer.json["cells"][0]["metrics"][name]["mean"]


def gradients(trainer, episodes):
    """Return the gradient of a batch's loss for each trained parameter."""
    trainer.optimizer.zero_grad(set_to_none=False)
    trainer.learner.backward(episodes)
    return [p.grad.clone() for p in trainer.model.parameters() if p.requires_grad]


@pytest.fixture
def build(tiny):
    """Return a function that builds a trainer, by default in evaluation mode, and draws three episodes."""

    def make(model, double=False, device="cpu", evaluating=True, **settings):
        config, data = configured(tiny_params(tiny, model, **settings))
        trainer = Trainer(config, Texts.of(data), 0, device)
        if double:
            trainer.model.double()
        if evaluating:
            trainer.model.eval()
        split = "train" if trainer.kind.has_training_classes else "test"
        return trainer, draw(data, config.episode, split, 3, 0)

    return make
