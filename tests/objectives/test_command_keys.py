"""What a command's results are keyed on."""

import json
import os
import shutil
from pathlib import Path

import pytest

from sweeper.objectives.command import tree
from sweeper.planning import plan_sweep
from tests.conftest import write

SCRIPT = '''
import helper
PROMPT = """a

# b"""
open("prompt.md")
plt.savefig("curve.png")
'''


@pytest.fixture(autouse=True)
def project(here, monkeypatch):
    """Work in a project that has a folder beside it."""
    (here / "project").mkdir()
    monkeypatch.chdir(here / "project")
    write("train.py", SCRIPT)
    write("conf/a.yaml", "# @package _global_\nrate: 1\napi_key: first-value-1")
    write("run.sh", "echo score=$(cat ../beside/read.txt)")
    for name in ("helper.py", "data/cats/1.png", "prompt.md", "notes.md", ".hidden/a", "pyproject.toml"):
        write(name, "")
    for name in ("rows.txt", "fold0.txt", "corpus.en", "linked/rows.txt", "other.txt", "read.txt", "lib/net.py"):
        write(f"../beside/{name}", "1")
    Path("data/dev").symlink_to(here / "beside/linked")


def key(*words):
    return plan_sweep(["command=python train.py", *words]).cells[0].base.identity


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.py", "# A comment\n\n" + SCRIPT.replace("import helper", "import helper  # it's needed")),
        ("conf/a.yaml", "# @package _global_\n\nrate: 1  # fast\napi_key: second-value-2\n"),
        ("run.sh", "# Prints.\necho score=$(cat ../beside/read.txt)"),
        ("pyproject.toml", "# nothing"),
        *(
            (name, "new")
            for name in ("README.md", "data/README", "notes.md", "curve.png", "figures/a.pdf", "nohup.out")
        ),
        *((name, "new") for name in (".git/HEAD", "__pycache__/a.pyc", "secrets.yaml", "../beside/other.txt")),
        ("venv/pyvenv.cfg", ""),
        ("sweep.yaml", "command: python train.py\nseeds: 3"),
    ],
)
def test_a_change_that_cannot_matter_keeps_the_key(name, text):
    before = key()
    write(name, text)
    assert key() == before


@pytest.mark.parametrize(
    ("line", "is_read"),
    [
        ('cv2.imwrite("out.png", cv2.imread("photo.png"))', True),
        ('save_image(load("photo.png"), "out.png")', True),
        ('plt.savefig("out.png"); x = load("photo.png")', True),
        ('plt.savefig(os.path.join(".", "photo.png"), dpi=100)', False),
        ('save_image(batch, "photo.png")', False),
    ],
)
def test_an_image_is_keyed_unless_the_code_only_saves_it(line, is_read):
    write("train.py", line)
    write("photo.png", "first")
    before = key()
    write("photo.png", "second")
    assert (key() != before) == is_read


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("train.py", SCRIPT.replace("# b", "# c"), []),
        ("train.py", SCRIPT.replace("a\n\n", "a\n"), []),
        ("conf/a.yaml", "rate: 1\napi_key: first-value-1", []),
        ("conf/a.yaml", "# @package _global_\nrate: '1'\napi_key: first-value-1", []),
        *((name, "new", []) for name in ("helper.py", "new.csv", "data/cats/1.png", "data/cats/2.png", "prompt.md")),
        (".hidden/a", "new", []),
        (".env", "RATE=2", []),
        ("../beside/linked/rows.txt", "2", []),
        ("notes.md", "new", ["text=notes.md"]),
        ("../beside/rows.txt", "2", ["command=python train.py --data=../beside/rows.txt"]),
        ("../beside/rows.txt", "2", ["command=DATA={here}/beside python train.py"]),
        ("../beside/rows.txt", "2", ["tables=[a,{here}/beside/rows.txt]"]),
        ("../beside/rows.txt", "2", ["command=python train.py ../beside/{part}.txt", "part=rows"]),
        ("../beside/fold0.txt", "2", ["command=python train.py ../beside/fold{seed}.txt"]),
        ("../beside/corpus.en", "2", ["stem=../beside/corpus"]),
        ("../beside/other.txt", "2", ["files=[../beside/other.txt]"]),
        ("../beside/read.txt", "2", ["command=sh run.sh"]),
    ],
)
def test_any_other_change_makes_a_new_key(here, name, text, words):
    words = [word.replace("{here}", str(here)) for word in words]
    before = key(*words)
    write(name, text)
    assert key(*words) != before


@pytest.mark.parametrize(
    ("name", "text", "changed"),
    [
        ("train.py", "import sys\nsys.path.append('../beside/lib')\nimport net", "../beside/lib/net.py"),
        ("conf/a.yaml", "table: {here}/beside/rows.txt", "../beside/rows.txt"),
        ("../.git/HEAD", "", "../beside/other.txt"),
    ],
)
def test_what_the_project_reaches_outside_its_folder_counts(here, name, text, changed):
    write(name, text.replace("{here}", str(here)))
    before = key()
    write(changed, "2")
    assert key() != before


def test_linked_files_count_without_being_read(monkeypatch):
    monkeypatch.setattr(tree, "MAX_COPIED_FILES", 30)
    for number in range(40):
        write(f"data/many/{number}.txt", "1")
    with Path("huge.bin").open("wb") as file:
        file.truncate(50 * 10**9)
    keys = [key(), key()]
    times = Path("data/many/3.txt").stat()
    os.utime(write("data/many/3.txt", "2"), ns=(times.st_atime_ns, times.st_mtime_ns))
    keys.append(key())
    os.truncate("huge.bin", 49 * 10**9)
    assert keys[0] == keys[1]
    assert len({*keys, key()}) == 3


def test_a_moved_project_keeps_its_keys(here, monkeypatch):
    before = key("data=data/cats")
    monkeypatch.chdir(shutil.copytree(".", here / "moved", symlinks=True))
    assert key("data=data/cats") == before


def test_a_change_is_named_with_its_cost_and_can_be_accepted(launch):
    words = ["command=sh run.sh", "x=1,2", "seeds=2"]
    first = launch(*words)
    write("helper.py", "x = 1")
    write("new.csv", "")
    Path("data/cats/1.png").unlink()
    warning = "Changed files: data/cats/1.png, helper.py, new.csv. That costs 4 trials"
    assert warning in launch(*words, "--dry-run").text
    assert launch(*words, "--keep-results").counts == (0, 4)
    assert launch(*words, "seeds=3").counts == (2, 4)
    launches = json.loads((first.dir / "provenance.json").read_text())["launches"]
    assert launches[-1]["accepted"] == ["data/cats/1.png", "helper.py", "new.csv"]
    write("helper.py", "x = 2")
    assert "Changed files: helper.py. That costs 4 trials" in launch(*words, "--dry-run").text


def test_a_workspace_in_the_projects_own_folder_is_no_part_of_it(launch):
    assert launch("command=sh run.sh", "seeds=3", "out=.").counts == (3, 0)
    assert launch("command=sh run.sh", "seeds=3", "out=.").counts == (0, 3)
