"""The manual: its commands run at tiny sizes, its reference is complete, and its links lead somewhere."""

import re
import runpy
import shlex

import pytest

from sweeper import catalog
from sweeper.config.spec import OWN_KEYS
from sweeper.fewshot.config import KEYS
from tests.conftest import REPOSITORY, topic_rows, write

DOCS = REPOSITORY / "docs"
CODE_BLOCK = re.compile(r'```(?P<language>\w+)(?: title="(?P<title>.+)")?\n(?P<body>(?s:.*?))```')
LINK = re.compile(r"\]\((?P<target>[\w./-]+)(?:#(?P<anchor>[\w-]+))?\)")

# These are the pages whose commands are run, each with the fewest commands that must be found on it.
LEAST_COMMANDS = {"ablations": 5, "data": 5, "objectives": 5, "paper": 5, "commands": 3, "equivalents": 2, "search": 1}

TINY_PRESET = """
seeds: 2
trainer:
  all: {train.epochs: 1, train.batches: 2, eval.batches: 2}
"""
TINY_ENCODER = """
family: encoder
class: sweeper.fewshot.models.encoder:Encoder
params: {{model.encoder: {folder}}}
"""


def write_data_files():
    """Write the files of texts that the manual takes the reader to have."""
    labels = ["billing", "lost card", "login", "delivery", "refund", "address"]
    label_of = {f"topic{number}": label for number, label in enumerate(labels)}
    rows = [f"{text},{label_of[topic]}\n" for text, topic in topic_rows(topics=6, each=12)]
    write("tickets.csv", "text,label\n" + "".join(rows))
    write("labelled.csv", "text,label\n" + "".join(rows[::4]))
    write("held_out.csv", "text,label\n" + "".join(rows[1::4]))
    write("texts.csv", "text\nt0w1 t0w2\n")


def write_tiny_search_spaces(tiny):
    """Write presets and a model in the user's `search_spaces/`, where they take the place of the package's."""
    write("search_spaces/preset/quick.yaml", TINY_PRESET)
    write("search_spaces/preset/full.yaml", TINY_PRESET)
    write("search_spaces/model/encoder.yaml", TINY_ENCODER.format(folder=tiny / "bert"))


def shrunk(text, tiny):
    """Return a block of the manual with tiny models in place of the hub's, and with short searches."""
    text = text.replace("distilbert/distilbert-base-uncased", str(tiny / "distilbert"))
    text = re.sub(r"sentence-transformers/[\w-]+", str(tiny / "bert"), text)
    return re.sub(r"(trials|budget): \d\d\b", r"\1: 2", text)


def names_a_built_in_ablation(words):
    """Tell whether a launch is of one of the package's ablations, whose previews take minutes."""
    return any(f"ablation={name}" in words for name in catalog.entries("ablation"))


@pytest.fixture
def run_line(launch, cli, capfd):
    """Return a function that runs one line of a `bash` block in this process, and checks that it gives an answer."""

    def run(line):
        program, command, *words = shlex.split(line)
        if program == "python":
            runpy.run_path(command, run_name="__main__")
            assert capfd.readouterr().out.strip()
        elif command != "launch":
            assert cli(command, *words).json
        elif names_a_built_in_ablation(words):
            assert launch(*words, "--dry-run").json
        else:
            assert launch(*words).json

    return run


@pytest.mark.parametrize("page", LEAST_COMMANDS)
def test_the_examples_run(page, run_line, tiny):
    """A block with a title is written to the file of that name, and each line of a `bash` block is run, in order."""
    write_data_files()
    write_tiny_search_spaces(tiny)
    commands = 0
    for block in CODE_BLOCK.finditer((DOCS / f"{page}.md").read_text()):
        body = shrunk(block["body"], tiny)
        if block["title"]:
            write(block["title"], body)
        if block["language"] == "bash":
            for line in body.splitlines():
                run_line(line)
                commands += 1
    assert commands >= LEAST_COMMANDS[page]


def test_the_reference_lists_every_key():
    documented = set(re.findall(r"`([\w.]+)`", (DOCS / "configuration.md").read_text()))
    assert {*OWN_KEYS, *KEYS} - documented == {"format"}


def test_the_tables_of_keys_are_those_of_the_code():
    generated = runpy.run_path(str(REPOSITORY / "scripts" / "key_tables.py"))["generated"]
    page = (DOCS / "configuration.md").read_text()
    assert generated(page) == page, "run scripts/key_tables.py"

    with_a_wrong_default = page.replace("| `0.001`;", "| `7`;")
    assert with_a_wrong_default != page
    assert generated(with_a_wrong_default) == page


def anchors_of(page):
    """Return the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_between_pages_lead_somewhere():
    for page in (REPOSITORY / "README.md", *DOCS.glob("*.md")):
        for link in LINK.finditer(page.read_text()):
            target = page.parent / link["target"]
            assert target.exists(), (page.name, link[0])
            if link["anchor"]:
                assert link["anchor"] in anchors_of(target), (page.name, link[0])
