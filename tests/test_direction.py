"""Which way a score is better: from its name, from the settings, and as a launch reports it."""

import pytest

import sweeper
from sweeper.direction import Direction
from tests.conftest import write

pytestmark = pytest.mark.usefixtures("trials_in_this_process")

NAMES = {
    "min": "loss eval_loss valLoss logloss log_loss cross_entropy crossEntropy wer CER val/rmse test_MAE mape ppl "
    "perplexity top1_error nll brier_score latency_ms bpc fid",
    "max": "acc val/acc testAccuracy f1 macro_F1 roc_auc rougeL bleu4 mrr ndcg@10 exact_match spearmanr score mAP",
    None: "neg_log_loss neg_mean_squared_error accuracy_drop loss_per_acc gap answer lower tokens x",
}


@pytest.mark.parametrize("expected", NAMES)
def test_a_direction_is_guessed_from_a_name(expected):
    for name in NAMES[expected].split():
        assert Direction.by_name(name) == expected, name


@pytest.mark.parametrize(
    ("words", "best_x", "stated", "expected_warning"),
    [
        (["metric=wer"], 1, "wer: lower is better", ""),
        (["metric=val_loss", "metric.compare=test_acc"], 2, "test_acc: higher is better", ""),
        (["metric=test_acc", "metric.compare=wer"], 1, "wer: lower is better", ""),
        (["metric=val_gap"], 2, "val_gap: higher is better", "If not: metric.mode=min"),
        (["metric=val_gap", "metric.mode=min", "metric.compare=test_gap"], 1, "test_gap: lower is better", ""),
        (["metric=wer", "metric.compare=test_gap"], 1, "lower is better", "If not: metric.modes.test_gap=max"),
        (["metric=wer", "metric.compare=test_gap", "metric.modes.test_gap=max"], 2, "test_gap: higher is better", ""),
        (["metric=wer", "metric.mode=max"], 2, "wer: higher is better", "though its name says otherwise"),
    ],
)
def test_each_score_has_its_own_direction(launch, words, best_x, stated, expected_warning):
    names = ("wer", "val_loss", "test_acc", "val_gap", "test_gap")
    write(
        "o.py",
        f"""
        def train(params, trial):
            return dict.fromkeys({names}, params["x"] + trial.seed / 100)
        """,
    )
    answer = launch("objective=o.py:train", "x=1,2", "seeds=2", *words)
    assert sweeper.load().cells.query("mark == 'best'").x.tolist() == [best_x]
    assert stated.rpartition(": ")[2] in (answer.dir / "table.md").read_text()
    assert stated in launch(f"ablation={answer.dir}", "--dry-run").text
    if expected_warning:
        (warning,) = answer.json["warnings"]
        assert expected_warning in warning
    else:
        assert answer.json["warnings"] == []
    assert launch(f"ablation={answer.dir}").dir == answer.dir
