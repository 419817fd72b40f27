"""Reading scores as programs print and write them."""

import math
import sys
from pathlib import Path

import pytest

import sweeper
from sweeper import scores
from sweeper.direction import Direction
from sweeper.objectives.command import score_files
from sweeper.objectives.command.curves import Curves
from sweeper.objectives.command.lines import Record
from sweeper.objectives.command.printed import PrintedScores
from tests.conftest import write


def curves_of(text):
    reader = PrintedScores()
    curves = Curves()
    for record in [record for line in text.splitlines() for record in reader.read(line)] + reader.finish():
        curves.add(record)
    return curves


def means(answer, name):
    return [cell["metrics"][name]["mean"] for cell in answer.json["cells"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("epoch 3 val_acc=0.81", {"val_acc": 0.81}),
        ("Epoch [2/10], Val Loss: 1e-3, Test acc: 81.5%", {"val_loss": 0.001, "test_acc": 81.5}),
        ("12:30:01 INFO step: 5 - train/loss 0.5 - f1 = .25.", {"train/loss": 0.5, "f1": 0.25}),
        ('INFO {"epoch": 1, "val": {"acc": 0.5}, "ok": true}', {"val/acc": 0.5}),
        ("{'eval_loss': '0.52', 'epoch': 1.0}", {"eval_loss": 0.52}),
        ("\x1b[32mloss\x1b[0m=tensor(-0.5) acc=np.float64(0.75)", {"loss": -0.5, "acc": 0.75}),
        ("loaded 5 files on 2024-01-02, size: 1,234", {}),
        ("val Loss: 0.5 Acc: 0.8 lr: 0.1", {"val_loss": 0.5, "val_acc": 0.8, "lr": 0.1}),
        ("[val] acc=0.8 train_acc=0.9", {"val_acc": 0.8, "train_acc": 0.9}),
        ("Train: 0.9, Test: inf%", {"Train": 0.9, "Test": math.inf}),
        ('{"split": "dev", "f1": 0.5}', {"dev_f1": 0.5}),
        ("Best val acc: 0.99", {"best_val_acc": 0.99}),
        ("final val_acc=0.7", {"val_acc": 0.7}),
        ("epoch 3 val_acc=0.81 (120.5it/s)", {"val_acc": 0.81}),
        ("7it [00:01, 4.2it/s, loss=0.3]", {}),
        (" 50%|#####     | 5/10 [00:01<00:01, 4.2it/s, loss=0.3]", {}),
        ("[W1226 16:35:01.1 socket.cpp:207] [c10d] The hostname cannot be retrieved. err=-3", {}),
        ("I1226 16:35:01.1 140 train.py:42] val_acc=0.5", {"val_acc": 0.5}),
        ("[2024-01-02 10:00:00,123][__main__][INFO] - val_acc: 0.5", {"val_acc": 0.5}),
        ("INFO:train:acc=0.5", {"acc": 0.5}),
        ("2024-01-02 10:00:00,123 - INFO - trainer - acc=0.5", {"acc": 0.5}),
        ("Namespace(width=3, optimizer='adam', rate=0.5)", {"width": 3, "rate": 0.5}),
        ("1,0.5,0.25\nepoch=1,val_acc=0.5,n=3", {"val_acc": 0.5, "n": 3}),
        # Numbers
        ("val_acc=0,81 val_loss: 12,5", {"val_acc": 0.81, "val_loss": 12.5}),
        ("Genauigkeit: 81,5 %", {"Genauigkeit": 81.5}),
        ("acc: 0.81 ± 0.02", {"acc": 0.81}),
        ("acc: 0.81 +/- 0.02, f1: [0.5]", {"acc": 0.81, "f1": 0.5}),
        (
            "Test set: Average loss: 0.03, Accuracy: 9876/10000 (99%)",
            {"test_average_loss": 0.03, "test_accuracy": 0.9876},
        ),
        ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.5", {"train_loss": 1.5}),
        ("63/63 - 1s - 5ms/step - accuracy: 0.8 - val_accuracy: 0.7", {"accuracy": 0.8, "val_accuracy": 0.7}),
        (
            "| end of epoch   1 | time: 5.1s | valid loss  5.50 | valid ppl   244.69",
            {"valid_loss": 5.5, "valid_ppl": 244.69},
        ),
        ("Epoch 3: val_loss improved from 0.5 to 0.4, saving model to best.keras", {}),
        ("Accuracy of the network on the 10000 test images: 54 %", {"accuracy_10000_test": 54}),
        ("Validation loss after epoch 3: 0.8", {"validation_loss": 0.8}),
        ("Test accuracy [%]: 81.2", {"test_accuracy": 81.2}),
        ("accuracy 0.9\naccuracy 1", {"accuracy": 1}),
        ("mAP@0.5: 0.61 mAP@0.5:0.95: 0.41", {"mAP@0.5": 0.61, "mAP@0.5:0.95": 0.41}),
        ("val_r2: −0.75 skew: –0.5", {"val_r2": -0.75, "skew": -0.5}),
        ("acc: 0.70 -> 0.82, f1: 70% → 82%", {"acc": 0.82, "f1": 82}),
        ("acc: 0.81 (0.02) f1: 0.7 (70.0%) auc: 0.9 (0.88, 0.92)", {"acc": 0.81, "f1": 0.7, "auc": 0.9}),
        ("acc: 81.0%, 95% CI 79 to 83; loss: 0.5, 3.2 s", {"acc": 81, "loss": 0.5}),
        # Qualifiers
        (
            " Average Precision  (AP) @[ IoU=0.50      | area=   all | maxDets=100 ] = 0.585",
            {"average_precision_ap_iou_0.50_area_all_maxdets_100": 0.585},
        ),
        ("Mean accuracy: 0.7\nStd accuracy: 0.08", {"mean_accuracy": 0.7, "std_accuracy": 0.08}),
        ("Top-1 acc: 0.6 Top-5 acc: 0.9", {"top1_acc": 0.6, "top5_acc": 0.9}),
        ("Accuracy (top 1): 0.6\nAccuracy (top 5): 0.9", {"accuracy_top1": 0.6, "accuracy_top5": 0.9}),
        (" * Acc@1 76.1 Acc@5 92.9", {"Acc@1": 76.1, "Acc@5": 92.9}),
        ("macro f1: 0.5 micro f1: 0.6", {"macro_f1": 0.5, "micro_f1": 0.6}),
        ("Validation AUC: 0.7\nTraining AUC: 0.9", {"validation_auc": 0.7, "training_auc": 0.9}),
        ("AUC on the validation set = 0.7\nAUC (train) = 0.9", {"auc_validation": 0.7, "auc_train": 0.9}),
        ("train ROC AUC: 0.9, val ROC AUC: 0.7", {"train_roc_auc": 0.9, "val_roc_auc": 0.7}),
        ("Teacher: acc=0.9\nStudent: acc=0.8", {"teacher_acc": 0.9, "student_acc": 0.8}),
        ("fold=1 acc=0.9\nFold 2 acc: 0.8", {"fold_1_acc": 0.9, "fold_2_acc": 0.8}),
        ("split=val acc=0.9\nsplit=test acc=0.8", {"val_acc": 0.9, "test_acc": 0.8}),
        ("acc 0.9 | acc 0.8", {"acc_1": 0.9, "acc_2": 0.8}),
        ("Validation results:\n  acc: 0.9\nTest results:\n  acc: 0.8", {"validation_acc": 0.9, "test_acc": 0.8}),
        ("val {'acc': 0.9}\ntest metrics: {'acc': np.float32(0.8)}", {"val_acc": 0.9, "test_acc": 0.8}),
        ('{\n  "val": {\n    "acc": 0.9\n  },\n  "test": {\n    "acc": 0.8\n  }\n}', {"val/acc": 0.9, "test/acc": 0.8}),
        ("an open { brace\nacc=0.5", {"acc": 0.5}),
        ("{'loss': [0.4, 0.3], 'val_accuracy': [0.6, 0.7]}", {"loss": 0.3, "val_accuracy": 0.7}),
        (
            "train_loss=0.1 acc=0.9\nval_loss=0.2 acc=0.8",
            {"train_loss": 0.1, "acc": 0.9, "val_loss": 0.2, "val_acc": 0.8},
        ),
        ("acc=0.7\nBest epoch: 3, acc: 0.9", {"acc": 0.7, "best_epoch": 3, "best_acc": 0.9}),
        ("-- Fold 1/2 --\nacc: 0.9\nFOLD 2\nacc: 0.8", {"fold_1_acc": 0.9, "fold_2_acc": 0.8}),
        ("Teacher:\n  acc: 0.9\nStudent:\n  acc: 0.8\nf1: 1.0", {"teacher_acc": 0.9, "student_acc": 0.8, "f1": 1}),
        ("100%|##| 5/5 [00:01<00:00, 4.2batch/s, loss=0.3]val_acc=0.8", {"val_acc": 0.8}),
        ("[10:00:01] INFO     val_acc=0.5      train.py:42", {"val_acc": 0.5}),
        ('{"level": "INFO", "acc": 0.5}', {"acc": 0.5}),
        ("Epoch 2/2 ━━━━ 5/5 0:00:00 • 0:00:00 27.63it/s v_num: 0\n" + " " * 60 + "val_loss: 0.409", {}),
        ("4/4 ━━━━ 0s 6ms/step - loss: 0.4\n1/4 ━━━━ 0s 6ms/step - loss: 0.9", {"loss": 0.4}),
        # Tables
        (
            "epoch  train_loss  val_acc  time\n1  0.5  0.1  00:03\nsaved\n2  0.4  0.3  00:03",
            {"train_loss": 0.4, "val_acc": 0.3},
        ),
        ("| Epoch | Val Acc |\n|---|---|\n| 1 | 81% |", {"val_acc": 81}),
        ("epoch,val_acc\n1,0.5\n2,0.6", {"val_acc": 0.6}),
        ("epoch val_acc\n1/2 0,5", {"val_acc": 0.5}),
        (
            "split  loss  acc\nval  0.5  0.9\ntest  0.6  0.8",
            {"val_loss": 0.5, "val_acc": 0.9, "test_loss": 0.6, "test_acc": 0.8},
        ),
        ("┃  Test metric  ┃  DataLoader 0  ┃\n│  test_acc  │  0.9  │", {"test_acc": 0.9}),
        (
            "      precision    recall\n\n   0   0.5   0.6\n   macro avg   0.7   0.8",
            {"0_precision": 0.5, "0_recall": 0.6, "macro_avg_precision": 0.7, "macro_avg_recall": 0.8},
        ),
    ],
)
def test_printed_text(text, expected):
    assert curves_of(text).last == expected


@pytest.mark.parametrize(
    "text",
    [
        *("acc=0.1\nacc: [0.6, 0.7]", "acc=[0.6 0.7]", "{'acc': [0.6, 0.7]}", "acc=0.6,0.7", "acc: (0.6, 0.7)"),
        *("acc=1,234", "loss, acc: 0.13, 0.96", "acc 62.11 ( 69.70)", "acc: 0.9 / 0.8", "acc: 0.9 (train) 0.8 (val)"),
        "acc: 95% on the training set and 80% on validation",
    ],
)
def test_what_is_no_single_number_is_not_read(text):
    curves = curves_of(text)
    assert (curves.last, list(curves.unreadable)) == ({}, ["acc"])


@pytest.mark.parametrize(
    "piece", [".", "-", "a", "1", " ", "a ", "1,", "[1, ", "{", "a=", "1.", "a-", "\x1b[", "INFO ", "|", "@["]
)
def test_a_very_long_line_is_read(piece):
    """Time that grew with the square of the length would make this take hours."""
    assert curves_of(f"{piece * (200_000 // len(piece) ** 2)}\nval_acc=0.8").last == {"val_acc": 0.8}


@pytest.mark.parametrize(
    ("name", "text", "last"),
    [
        ("log.csv", "epoch,val_loss\n1,0.4\n2,\n3,", math.nan),
        ("log.jsonl", '{"epoch": 1, "val_loss": 0.4}\n{"epoch": 2, "val_loss": null}', math.nan),
        ("log.txt", "epoch 1 val_loss=0.4\nepoch 2 val_loss=NA", math.nan),
        ("log.csv", "epoch,val_loss\n1,0.5\n2,\n3,0.4\n4,", 0.4),
        ("log.csv", "epoch,loss,val_loss\n1,0.9,\n2,0.8,0.4\n3,0.7,", 0.4),
        ("log.csv", "epoch,val_loss,test_loss\n1,0.5,\n2,0.4,\n3,,0.6", 0.4),
    ],
)
def test_a_score_that_turns_blank_for_good_has_diverged_unless_it_is_only_computed_at_times(name, text, last):
    curves = Curves()
    for record in score_files.read_all({write(name, text): b""}):
        curves.add(record)
    assert curves.last["val_loss"] == pytest.approx(last, nan_ok=True)


CRASH = "python -c 'raise MemoryError'"


@pytest.mark.parametrize("step", [CRASH, f"{CRASH} | tee log.txt"])
def test_a_crash_that_a_shell_script_hides_fails_the_trial(launch, step):
    write("run.sh", f"echo val_acc=0.5; {step.replace('python', sys.executable)}; echo done")
    answer = launch("command=sh run.sh", "seeds=1", expect=1)
    assert "crashed (MemoryError)" in answer.text
    assert answer.json["trials"]["failed"] == 1


@pytest.mark.parametrize(
    "step",
    [
        "echo careful >&2",
        f"{CRASH} || echo skipped >&2",
        "python -c 'import atexit; atexit.register(lambda: 1 / 0)'",
    ],
)
def test_an_error_that_a_shell_script_or_python_passes_over_is_no_crash(launch, step):
    write("run.sh", f"echo val_acc=0.5; {step.replace('python', sys.executable)}")
    assert launch("command=sh run.sh", "seeds=1").json["cells"][0]["metrics"]["val_acc"]["mean"] == 0.5


def test_a_traceback_that_the_script_itself_has_handled_is_only_named(launch):
    write("train.py", "import traceback\nprint('val_acc=0.5')\ntry: {}['plot']\nexcept KeyError: traceback.print_exc()")
    assert "status 0 after a traceback (KeyError: 'plot')" in launch("command=python train.py", "seeds=1").text


def test_steps_rise_and_a_summary_is_no_point():
    curves = Curves({"lr"})
    records = [{"lr": 1}, {"epoch": 0.5, "a": 1}, {"epoch": 0.9, "a": 2}, {"epoch": 7, "a": 3}, {"a": 4}]
    assert [curves.add(Record(one)) for one in records] == [None, (0, {"a": 1}), (1, {"a": 2}), (7, {"a": 3}), None]
    assert curves.last == {"a": 4}


@pytest.mark.parametrize(
    "text",
    [
        "epoch 0 val_acc=0.5 test_acc=0.1\nepoch 1 val_acc=0.9 test_acc=0.2\nepoch 2 val_acc=0.7 test_acc=0.3",
        "val_acc=0.1\nEpoch 0\nval_acc=0.9\ntest_acc=0.2\nEpoch 1\nval_acc=0.7\ntest_acc=0.3",
        "test_acc=0.1\nval_acc=0.5\ntest_acc=0.2\nval_acc=0.9\ntest_acc=0.3\nval_acc=0.7",
        "epoch 1 val_acc=0.9\nepoch 2 val_acc=0.7\ntest_acc=0.2",
    ],
)
def test_scores_of_one_epoch_are_read_together(text):
    curves = curves_of(text)
    curve = [(step, values, 0.0) for step, values in curves.points]
    assert scores.at_best_epoch(curves.last, curve, "val_acc", Direction.MAX) == {"val_acc": 0.9, "test_acc": 0.2}


@pytest.mark.parametrize(
    ("wanted", "names", "meant"),
    [
        ("test_loss", ["test_average_loss", "train_loss"], "test_average_loss"),
        ("val_acc", ["Validation_Accuracy", "best_val_acc"], "Validation_Accuracy"),
        ("acc", ["acc", "val_acc"], "acc"),
        ("accuracy", ["mean_accuracy", "std_accuracy"], None),
        ("accuracy", ["std_accuracy"], None),
        ("val_acc", ["acc", "train_acc"], None),
        ("f1", ["f2", "f_1x"], None),
    ],
)
def test_a_name_stands_for_one_score_or_for_none(wanted, names, meant):
    assert scores.sole_meaning(wanted, names) == meant


def test_an_ambiguous_name_lists_the_choices_and_choosing_reruns_nothing(launch):
    write("run.sh", 'echo "Mean accuracy: 0.$1"; echo "Std accuracy: 0.08"; echo "Test set: Average loss: 0.3"')
    words = ("command=sh run.sh {x}", "x=7,9", "seeds=1")
    assert "ambiguous. Choose one of: mean_accuracy, std_accuracy" in launch(*words, "metric=accuracy", expect=1).text
    answer = launch(*words, "metric=mean_acc", "metric.compare=test_loss")
    assert (means(answer, "mean_acc"), means(answer, "test_loss"), answer.counts) == ([0.7, 0.9], [0.3, 0.3], (0, 2))
    launch(*words, "x=8", "metric=mean_acc")
    assert sweeper.load().trials.steps_reported.tolist() == [3]


def test_the_best_epoch_is_read_from_a_log_that_is_found_unnamed(launch):
    write("logs/version_0/metrics.csv", "epoch,val_acc,test_acc\n0,0.99,0.99")
    write(
        "run.sh",
        r"""
        mkdir logs/version_1 && cd logs/version_1
        printf 'epoch,step,loss,val_acc,test_acc\n0,9,,0.8,0.78\n0,9,0.5,,\n1,19,,0.7,0.75\n' >metrics.csv
        """,
    )
    words = ("command=sh run.sh", "metric=val_acc", "metric.compare=test_acc", "seeds=1")
    last = launch(*words)
    assert means(last, "test_acc") == [0.75]
    assert "val_acc = 0.7, from: metrics.csv" in last.text
    best = launch(*words, "metric.epoch=best")
    assert (means(best, "test_acc"), best.counts) == ([0.78], (0, 1))


def test_a_function_is_read_at_its_best_epoch_too(sweep):
    def train(params, trial):
        for epoch, (loss, test) in enumerate([(0.5, 1), (0.2, 2), (0.4, 3)]):
            trial.report(epoch, {"val_loss": loss, "test_acc": test})
        return {"val_loss": 0.4, "test_acc": 3}

    summary = sweep(train, metric={"name": "val_loss", "compare": "test_acc", "epoch": "best"}, seeds=1)
    assert summary.cells[0].metrics["test_acc"].mean == 2


def last_in(files):
    curves = Curves()
    for record in score_files.read_all(files):
        curves.add(record)
    return curves


@pytest.mark.parametrize(
    "content",
    [
        b"epoch,val_acc\n0,0.5\n1,0.81\n",
        b"\xef\xbb\xbfEpoch, val_acc\r\n0, 0.5\r\n1, 0.81\r\n\r\n",
        b"# run 3\nsep=,\n\nepoch,val_acc\n0,tensor(0.5)\n1,0.81\n2,NA\n",
        b"epoch;val_acc\n0;0,5\n1;0,81",
        b'epoch,val_acc,\n0,"0,5",\n1,"0,81",\n',
        "epoch\tval_acc\n0\t0.5\n1\t0.81\n".encode("utf-16"),
        b"epoch,split,acc\n0,val,0.5\n1,val,0.81\n",
        b"epoch,metric,value\n0,val_acc,0.5\n1,val_acc,0.81\n",
    ],
)
def test_a_table_as_people_save_it(content):
    Path("log.csv").write_bytes(content)
    assert last_in({Path("log.csv"): b""}).points == [(0, {"val_acc": 0.5}), (1, {"val_acc": 0.81})]


def test_a_table_with_bare_decimal_commas_is_refused_and_old_rows_are_not_read():
    with pytest.raises(ValueError, match="more cells than its header: 1,0,81"):
        last_in({write("log.csv", "epoch,val_acc\n1,0,81"): b""})
    earlier = "epoch,val_acc\n0,0.99\n"
    assert last_in({write("log.csv", earlier + "0,0.5\n"): earlier.encode()}).points == [(0, {"val_acc": 0.5})]


def test_rows_about_different_things_do_not_merge():
    table = write("log.csv", "model,fold,acc\nsvm,1,0.5\nsvm,2,0.6")
    assert last_in({table: b""}).last == {"fold_1_acc": 0.5, "fold_2_acc": 0.6}


def test_tensorboard_events_are_named_after_their_folders():
    from tensorboard.summary import Writer

    for folder, value in (("train", 0.9), ("validation", 0.81)):
        writer = Writer(f"runs/Dec30_10-11-12/{folder}")
        writer.add_scalar("accuracy", 0.5, step=1)
        writer.add_scalar("accuracy", value, step=2)
        writer.close()
    curves = last_in(dict.fromkeys(Path().rglob("*tfevents*"), b""))
    assert curves.last == {"train/accuracy": 0.9, "validation/accuracy": 0.81}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("items.csv", "id,group,acc,answer\n007,a,1,yes\n7,a,False,no\n8,b,1,no\n9,b,1,no"),
        (
            "items.jsonl",
            "\n".join(
                f'{{"id": "{i}", "group": "{g}", "acc": {a}}}'
                for i, g, a in zip(["007", 7, 8, 9], "aabb", [1, "false", 1, 1])
            ),
        ),
    ],
)
def test_items_reach_the_trial_and_their_mean_is_the_score(launch, name, text):
    write("given.txt", text)
    assert means(launch(f"command=cp given.txt {name}", f"command.items={name}", "metric=acc", "seeds=1"), "acc") == [
        0.75
    ]
    items = sweeper.load().attachment(0, sweeper.trial.items_attachment("acc"))
    assert (items["ids"], items["groups"]) == ('["007", "7", "8", "9"]', '["a", "a", "b", "b"]')
    assert items["scores"].tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [("acc\n1", "needs a column id"), ("id,acc\na,1\na,0", "the id a twice"), ("id,acc,group\na,1,", "has no group")],
)
def test_items_that_cannot_be_paired_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        score_files.read_items(write("items.csv", text))
