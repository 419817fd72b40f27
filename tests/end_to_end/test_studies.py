"""The studies of docs/results.md and the previews run for a few steps each, on generated data."""

import json
import random
import re
import shlex
import shutil
import string

import pytest

import sweeper
from sweeper.planning import plan_sweep
from tests.conftest import REPOSITORY, topic_rows, write

# Cells, seeds and search trials, as the page states them.
STUDIES = {
    "huffpost": (9, 5, 0),
    "acd": (1, 3, 0),
    "independent": (4, 3, 0),
    "support": (20, 4, 10 * 8),
    "tuning": (2, 3, 56),
    "metrics_published": (15, 3, 0),
    "metrics_tuned": (15, 4, 15 * 22),
    "heads": (42, 4, 0),
    "heads_trained": (6, 5, 6 * 5),
    "distilbert": (7, 2, 0),
    "cheaper_training": (3, 1, 0),
    "lead": (6, 4, 6 * 12),
    "encoder_nway": (2, 5, 0),
    "encoder_one_class": (3, 5, 0),
}
FEW_STEPS = ("seeds=1", "train.epochs=1", "train.batches=1", "select.batches=1", "eval.batches=1", "search.budget=1")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, tiny):
    """Write generated files in the public data sets' formats, and a tiny encoder of DistilBERT's depth and heads."""
    import torch
    import transformers as hf

    folder, rng = tmp_path_factory.mktemp("public"), random.Random(0)
    rows = [(text, int(label.removeprefix("topic"))) for text, label in topic_rows(41)]
    write(folder / "huffpost/huffpost.json", "\n".join(json.dumps({"raw": text, "label": n}) for text, n in rows))
    for first, split in enumerate(("train", "val", "test")):
        aspects = {f"a{n}": [[text.split(), [f"a{n}"]] for text, m in rows if m == n] for n in range(first, 12, 3)}
        for pool in ("single", "multi"):
            write(folder / f"acd/{pool}/{split}.json", json.dumps(aspects))
    words = ["".join(rng.sample(string.ascii_lowercase, 6)) for _ in range(100)]
    for split in ("train", "valid", "test"):
        write(folder / f"wikitext2/wiki.{split}.tokens", "\n".join(" ".join(rng.sample(words, 5)) for _ in range(500)))
    write(folder / "glove/glove.6B.50d.txt", (tiny / "vectors.txt").read_text())
    encoder = shutil.copytree(tiny / "distilbert", folder / "encoder")
    config = hf.DistilBertConfig.from_pretrained(encoder, dim=24, n_layers=6, n_heads=12)
    torch.manual_seed(0)
    hf.DistilBertForMaskedLM(config).save_pretrained(encoder)
    return folder


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_runs(study, stand_ins, launch, monkeypatch):
    monkeypatch.setenv("SWEEPER_DATA", str(stand_ins))
    words = [f"ablation=study_{study}"]
    if study.startswith(("huffpost", "heads", "encoder", "support", "distilbert", "cheaper")):
        words.append(f"model.encoder={stand_ins / 'encoder'}")
    cells, seeds, searched = STUDIES[study]
    plan = plan_sweep(words)
    assert (plan.manifest.planned, plan.preview) == (cells * seeds + searched, False)
    scores = [cell["metrics"]["test/acc"]["mean"] for cell in launch(*words, *FEW_STEPS).json["cells"]]
    assert len(scores) == cells
    assert all(0 <= score <= 1 for score in scores)


def test_every_study_is_reported_and_tested():
    specs = {path.stem.removeprefix("study_") for path in (REPOSITORY / "search_spaces/ablation").glob("study_*")}
    assert specs == set(STUDIES) == set(re.findall(r"study_(\w+)", (REPOSITORY / "docs/results.md").read_text()))


@pytest.fixture
def preview(stand_ins, launch, tiny):
    """Return a function that launches a preview on generated texts and a tiny encoder."""

    def run(name, *more):
        data = (f"data={tiny / 'topics.csv'}", f"model.encoder={stand_ins / 'encoder'}")
        return launch(
            f"ablation={name}",
            "preset=quick",
            *data,
            "seeds=2",
            "search.check=false",
            "train.batches=1",
            "eval.batches=1",
            *more,
        )

    return run


@pytest.mark.parametrize(
    ("name", "more", "said", "compared"),
    [
        ("heads", ["model.layers=1,2", "model.heads=4,12"], "only a head", ["test/acc", "test/cov_score"]),
        ("support", ["episode.support=1,2", "model.layers=1"], "only a head", ["test/f1"]),
        ("methods", ["model.layers=1"], "is not trained", ["test/acc"]),
    ],
    ids=["heads", "support", "methods"],
)
def test_a_preview_runs_and_its_table_says_what_was_done(preview, tiny, name, more, said, compared):
    if name != "heads":
        more = [*more, f"model.vectors={tiny / 'vectors.txt'}"]
    answer = preview(name, *more)
    table = (answer.dir / "table.md").read_text()
    assert all(words in table for words in ("Preview", said, "may have seen"))
    shares = [cell["metrics"][name] for cell in answer.json["cells"] for name in ("test/acc", "test/f1", "val/acc")]
    with_intervals = [share for share in shares if share["low"] is not None]  # seeds that tie in every cell give none
    assert with_intervals
    assert all(0 <= share["low"] <= share["high"] <= 1 for share in with_intervals)
    assert list(dict.fromkeys(comparison["metric"] for comparison in answer.json["comparisons"])) == compared
    if name == "methods":
        assert "read out by prototypes" in table
    else:
        searched = {"train.lr", "train.inner_lr", "train.inner_steps"}
        assert all(cell["params"].keys() == searched for cell in answer.json["cells"])
        assert sweeper.load(answer.dir).curves["train/loss"].notna().all()


def test_a_preview_ends_with_the_command_and_time_of_its_full_study(preview, launch):
    answer = preview("heads", "model.layers=1", "model.heads=12", "search.budget=1")
    study = answer.json["full_study"]
    assert study["command"] in answer.text
    assert 0 < study["seconds_low"] < study["seconds_high"]
    overrides = shlex.split(study["command"])[3:]
    plan = plan_sweep(overrides)
    (cell,) = plan.cells
    assert not plan.manifest.preview
    assert cell.base.params["learner"] == "maml"
    assert "model.train_layers" not in cell.base.params
    assert "full_study" not in launch(f"ablation={answer.dir}").json


@pytest.mark.parametrize("name", ["heads", "support"])
def test_typing_a_key_changes_that_key_alone(name):
    usual, typed = (plan_sweep([f"ablation={name}", *more]).cells for more in ([], ["train.lr=0.002"]))
    assert [dict(cell.base.params) | {"train.lr": 0.002} for cell in usual] == [cell.base.params for cell in typed]


def test_only_a_stored_spec_stops_the_published_matching_network_at_100_epochs(stand_ins, monkeypatch):
    monkeypatch.setenv("SWEEPER_DATA", str(stand_ins))
    write("stored.yaml", "format: 1\nname: stored\npreset: paper\nparams: {model: matching_published}\nseeds: 1\n")
    stored = plan_sweep(["ablation=stored.yaml"]).cells[0].base.params
    new = plan_sweep(["ablation=metrics", "preset=paper"]).cells[0].base.params
    assert (stored["train.epochs"], stored["train.patience"]) == (100, 10)
    assert (new["train.epochs"], new["train.patience"]) == (1000, 10)
