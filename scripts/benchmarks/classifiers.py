"""Compare sweeper's classifiers with SetFit, on the same encoder, examples and seeds.

    pip install setfit
    python scripts/benchmarks/classifiers.py results.jsonl

Each result is appended to the file, and one that is there already is not computed again. A time is the CPU time of one
thread, from the labelled examples to the labels of the test texts, with the libraries imported and nothing cached.
"""

import argparse
import json
import os
import random
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch

import sweeper
from sweeper.fewshot.config import DataConfig
from sweeper.fewshot.data import named
from sweeper.fewshot.models import pretrained, sentence_modules

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEST_TEXTS = {"huffpost": 25, "acd": 40}
"""Each class has this many test texts, and as many others for validation."""
RECIPES = {
    "frozen": {},
    "frozen + names": {"model.label_names": True},
    "contrastive": {"learner": "contrastive"},
    "contrastive + names": {"learner": "contrastive", "model.label_names": True},
}


def classes_of(data, split):
    """Return the texts of each class: all 41 of HuffPost, or ACD's single-aspect test or validation classes."""
    config = DataConfig(name=data, train_pool="single")
    found = named.read(config, named.fetch(config))
    if data == "acd":
        return {name: found.references[name] for name in found.splits[split]}
    return found.members


def draw(data, shots, seed, split="test"):
    """Return a seed's examples and the split's texts, both as `(text, label)` pairs."""
    examples, scored = [], []
    size = TEST_TEXTS[data]
    for label, members in sorted(classes_of(data, split).items()):
        texts = sorted(members)
        random.Random(label).shuffle(texts)
        held_out = {"test": texts[:size], "val": texts[size : 2 * size]}
        pool = texts[2 * size :]
        random.Random(f"{label} {split} {seed}").shuffle(pool)
        examples += [(text, label) for text in pool[:shots]]
        scored += [(text, label) for text in held_out[split]]
    return examples, scored


def by_setfit(examples, texts, seed, options):
    """Train SetFit with its paper's 20 rounds of pairs, cut off after `--setfit-steps`, and label the texts."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENCODER)
    columns = {"text": [text for text, _ in examples], "label": [label for _, label in examples]}
    whole_steps = -(-2 * 20 * len(examples) // 16)
    arguments = TrainingArguments(
        output_dir=os.environ["SWEEPER_CACHE"],
        num_iterations=20,
        batch_size=16,
        max_steps=min(whole_steps, options.setfit_steps or whole_steps),
        seed=seed,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    trainer = Trainer(model=model, args=arguments, train_dataset=Dataset.from_dict(columns))
    with torch.autocast("cpu", torch.bfloat16, enabled=options.precision == "bf16", cache_enabled=False):
        trainer.train()
        return list(model.predict(texts))


def by_sweeper(examples, texts, recipe, options):
    """Label the texts by one of the recipes, with its default settings."""
    for loaded in (pretrained.shared, pretrained.tokenizer, sentence_modules.read):
        loaded.cache_clear()  # SetFit loads its model anew too
    model = sweeper.load_model(ENCODER, {"precision": options.precision, **RECIPES[recipe]})
    return [prediction.label for prediction in model.predict(examples, texts)]


def measure(system, data, shots, seed, options):
    """Return one system's accuracy and CPU seconds on one draw."""
    examples, test = draw(data, shots, seed)
    texts = [text for text, _ in test]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SWEEPER_CACHE"] = cache
        started = time.process_time()
        if system == "setfit":
            labels = by_setfit(examples, texts, seed, options)
        else:
            labels = by_sweeper(examples, texts, system, options)
        seconds = time.process_time() - started
    del os.environ["SWEEPER_CACHE"]
    right = [str(found) == label for found, (_, label) in zip(labels, test, strict=True)]
    return {"accuracy": 100 * sum(right) / len(right), "seconds": seconds}


def main():
    """Run what the results file lacks, and print the means over seeds."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--systems", nargs="+", default=["setfit", *RECIPES])
    parser.add_argument("--data", nargs="+", default=list(TEST_TEXTS))
    parser.add_argument("--shots", nargs="+", type=int, default=[1, 5, 10])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--setfit-steps", type=int, help="stop SetFit after this many steps")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if "setfit" in options.systems:
        import setfit  # noqa: F401
    import sentence_transformers  # noqa: F401

    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    for seed in range(options.seeds):
        for data in options.data:
            for shots in options.shots:
                for system in options.systems:
                    case = {"system": system, "data": data, "shots": shots, "seed": seed}
                    if not any(case.items() <= row.items() for row in rows):
                        rows.append(case | measure(system, data, shots, seed, options))
                        with options.results.open("a") as file:
                            print(json.dumps(rows[-1]), file=file)
    table = pd.DataFrame(rows).pivot_table(["accuracy", "seconds"], ["data", "shots"], "system")
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
