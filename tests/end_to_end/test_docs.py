"""Runs each page's `bash` blocks in order, at tiny sizes, after writing the files that its titled blocks show."""

import re
import runpy
import shlex

import pytest

from sweeper.config.spec import OWN_KEYS
from sweeper.fewshot.config import KEYS
from tests.conftest import REPOSITORY, topic_rows, write

DOCS = REPOSITORY / "docs"


@pytest.mark.parametrize("page", ["ablations", "data", "objectives", "search", "commands", "paper", "equivalents"])
def test_the_examples_run(page, launch, cli, tiny, capfd):
    names = ["billing", "lost card", "login", "delivery", "refund", "address"]
    rows = [f"{text},{names[int(label[-1])]}\n" for text, label in topic_rows(6, 12)]
    write("held_out.csv", "text,label\n" + "".join(rows[1::4]))
    write("tickets.csv", "text,label\n" + "".join(rows))
    write("labelled.csv", "text,label\n" + "".join(rows[::4]))
    write("texts.csv", "text\nt0w1 t0w2\n")
    small = (
        f"family: encoder\nclass: sweeper.fewshot.models.encoder:Encoder\nparams: {{model.encoder: {tiny / 'bert'}}}"
    )
    write("search_spaces/model/encoder.yaml", small)
    for preset in ("quick", "full"):  # the user's own presets take the place of the package's
        trainer = "{train.epochs: 1, train.batches: 2, eval.batches: 2}"
        write(f"search_spaces/preset/{preset}.yaml", f"seeds: 2\ntrainer: {{all: {trainer}}}")
    ran = 0
    for language, title, body in re.findall(
        r'```(\w+)(?: title="(.+)")?\n((?s:.*?))```', (DOCS / f"{page}.md").read_text()
    ):
        if title:
            write(
                title,
                body.replace("distilbert/distilbert-base-uncased", str(tiny / "distilbert")).replace(
                    "trials: 10", "trials: 2"
                ),
            )
        for program, *words in map(shlex.split, body.splitlines() if language == "bash" else ()):
            if program == "python":
                runpy.run_path(words[0], run_name="__main__")
                assert capfd.readouterr().out.strip()
            else:
                words = [str(tiny / "bert") if word.startswith("sentence-transformers/") else word for word in words]
                assert (launch(*words[1:]) if words[0] == "launch" else cli(*words)).json
            ran += 1
    assert ran >= {"search": 1, "commands": 3, "equivalents": 2}.get(page, 5)


def test_the_reference_lists_every_key():
    documented = set(re.findall(r"`([\w.]+)`", (DOCS / "configuration.md").read_text()))
    assert {*OWN_KEYS, *KEYS} - documented == {"format"}


def test_the_tables_of_keys_are_those_of_the_code():
    generated = runpy.run_path(str(REPOSITORY / "scripts" / "key_tables.py"))["generated"]
    page = (DOCS / "configuration.md").read_text()
    assert generated(page) == page, "run scripts/key_tables.py"
    assert generated(page.replace("| `0.001`;", "| `7`;")) == page != page.replace("| `0.001`;", "| `7`;")


def test_links_between_pages_lead_somewhere():
    for page in (REPOSITORY / "README.md", *DOCS.glob("*.md")):
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.+)", (page.parent / target).read_text(), re.M)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, anchor)
