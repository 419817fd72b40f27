import pytest

from sweeper.fewshot import objective, stages
from sweeper.fewshot.data import corpus
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.episodes import draw
from sweeper.fewshot.trainer import Trainer
from sweeper.trial import Context, Params


def configured(params):
    checked = objective.check(Params(params), Context())
    config = stages.configure({**checked.params, **{name: str(path) for name, path in checked.files.items()}})
    return config, corpus.load(config.data.name)


def tiny_params(tiny, model, **settings):
    """`model` may be `name/architecture`. Keywords stand for dotted keys: `train__lr`."""
    name, _, encoder = (model, "", "") if ":" in model else model.partition("/")
    params = {"model": name, "data": str(tiny / "topics.csv")}
    if encoder or name in ("distilbert", "bert", "bert_prompt", "frozen", "encoder"):
        params["model.encoder"] = str(tiny / (encoder or ("distilbert" if name == "distilbert" else "bert")))
    elif name in ("sn", "owp", "ca", "bica") or ":" in name:
        params["model.vectors"] = str(tiny / "vectors.txt")
    if name.startswith("matching"):
        params["episode.ways"] = 3
    return params | {key.replace("__", "."): value for key, value in settings.items()}


@pytest.fixture
def train(launch, tiny):
    """A launch of a few steps."""

    def run(model, *more, expect=0):
        short = [] if model in ("frozen", "tfidf") else ["train.epochs=2", "train.batches=3", "select.batches=2"]
        settings = [f"{key}={value}" for key, value in tiny_params(tiny, model).items()]
        return launch(*settings, *short, "eval.batches=3", "seeds=1", "resources.cpus=1", *more, expect=expect)

    return run


def mean(answer, name="test/acc"):
    return answer.json["cells"][0]["metrics"][name]["mean"]


def gradients(trainer, episodes):
    trainer.optimizer.zero_grad(set_to_none=False)
    trainer.learner.backward(episodes)
    return [p.grad.clone() for p in trainer.model.parameters() if p.requires_grad]


@pytest.fixture
def build(tiny):
    """A trainer in eval mode, and three episodes."""

    def make(model, double=False, device="cpu", **settings):
        config, data = configured(tiny_params(tiny, model, **settings))
        trainer = Trainer(config, Texts.of(data), 0, device)
        if double:
            trainer.model.double()
        trainer.model.eval()
        return trainer, draw(data, config.episode, "test" if config.episode.kind == "classify" else "train", 3, 0)

    return make
