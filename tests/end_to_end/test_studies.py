"""The studies of docs/results.md, with a few steps each, on generated files in the public data sets' formats."""

import json
import random
import re
import shutil
import string

import pytest

from sweeper.planning import plan_sweep
from tests.conftest import REPOSITORY, topic_rows, write

# Cells, seeds and search trials, as the page states them.
STUDIES = {
    "huffpost": (9, 5, 0),
    "acd": (1, 3, 0),
    "independent": (4, 3, 0),
    "support": (20, 4, 10 * 14),
    "tuning": (2, 3, 16),
    "metrics_published": (15, 3, 0),
    "metrics_tuned": (15, 4, 15 * 22),
    "heads": (42, 4, 0),
    "lead": (6, 4, 6 * 18),
    "encoder_nway": (2, 5, 0),
    "encoder_one_class": (3, 5, 0),
}
FEW_STEPS = ("seeds=1", "train.epochs=1", "train.batches=1", "select.batches=1", "eval.batches=1", "search.trials=1")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, tiny):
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
    hf.DistilBertForMaskedLM(config).save_pretrained(encoder)
    return folder


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_runs(study, stand_ins, launch, monkeypatch):
    monkeypatch.setenv("SWEEPER_DATA", str(stand_ins))
    words = [f"ablation=study_{study}"] + [f"model.encoder={stand_ins / 'encoder'}"] * study.startswith(
        ("huffpost", "heads", "encoder", "support")
    )
    cells, seeds, searched = STUDIES[study]
    plan = plan_sweep(words)
    assert (plan.manifest.planned, plan.preview) == (cells * seeds + searched, False)
    scores = [cell["metrics"]["test/acc"]["mean"] for cell in launch(*words, *FEW_STEPS).json["cells"]]
    assert len(scores) == cells
    assert all(0 <= score <= 1 for score in scores)


def test_every_study_is_reported_and_tested():
    specs = {path.stem.removeprefix("study_") for path in (REPOSITORY / "search_spaces/ablation").glob("study_*")}
    assert specs == set(STUDIES) == set(re.findall(r"study_(\w+)", (REPOSITORY / "docs/results.md").read_text()))


@pytest.mark.parametrize(("preview", "more"), [("heads", []), ("support", []), ("methods", ["train.batches=1"])])
def test_a_preview_runs_and_its_table_says_what_was_done(preview, more, stand_ins, launch, tiny):
    data = ("preset=quick", f"data={tiny / 'topics.csv'}", f"model.encoder={stand_ins / 'encoder'}")
    if preview == "support":  # naming an encoder asks for the published grid
        write(
            "search_spaces/ablation/support.yaml",
            (REPOSITORY / "search_spaces/ablation/support.yaml")
            .read_text()
            .replace("distilbert/distilbert-base-uncased", str(stand_ins / "encoder")),
        )
    answer = launch(
        f"ablation={preview}", *data[: 2 if preview == "support" else 3], "seeds=2", "eval.batches=1", *more
    )
    table = (answer.dir / "table.md").read_text()
    assert all(said in table for said in ("Preview", "is not trained", "mean support feature", "may have seen"))
    for cell in answer.json["cells"]:
        assert all(score["low"] >= 0 for score in cell["metrics"].values())
        assert all(cell["metrics"][name]["high"] <= 1 for name in ("test/acc", "test/f1", "val/acc"))
    compared = list(dict.fromkeys(comparison["metric"] for comparison in answer.json["comparisons"]))
    assert (
        compared == {"heads": ["test/acc", "test/cov_score"], "support": ["test/f1"], "methods": ["test/acc"]}[preview]
    )


def test_only_a_stored_spec_stops_the_published_matching_network_at_100_epochs(stand_ins, launch, monkeypatch):
    monkeypatch.setenv("SWEEPER_DATA", str(stand_ins))
    write("stored.yaml", "format: 1\nname: stored\npreset: paper\nparams: {model: matching_published}\nseeds: 1\n")
    stored, new = (
        plan_sweep(words).cells[0].base.params
        for words in (["ablation=stored.yaml"], ["ablation=metrics", "preset=paper"])
    )
    assert (stored["train.epochs"], stored["train.patience"]) == (100, 10)
    assert (new["train.epochs"], new["train.patience"]) == (1000, 10)
