"""Sentence encoders give the vectors that sentence-transformers gives, however their files were fetched."""

import json
import shutil
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer

from sweeper.errors import Refusal
from sweeper.fewshot.check import as_pretrained
from sweeper.fewshot.data import hub
from sweeper.fewshot.data.words import Texts
from sweeper.fewshot.models import sentence_modules
from sweeper.fewshot.stages import configure
from sweeper.fewshot.trainer import Trainer
from tests.conftest import write
from tests.fewshot.conftest import mean
from tests.fewshot.test_encoders import features, sentence_model

TEXTS = ["t0w1 w3", "T1W2 w4 w5 w6", " ".join(f"w{n}" for n in range(30))]
PROMPTS = {"prompts": {"query": "yes no , "}, "default_prompt_name": "query"}
VARIANTS = {
    "cls, dense": ({"pooling_mode": "cls"}, True, {}),
    "max, short": ({"pooling_mode": "max"}, False, {"sentence_bert_config.json": {"max_seq_length": 9}}),
    "mean, prompt": ({"pooling_mode": "mean"}, False, {"config_sentence_transformers.json": PROMPTS}),
    "prompt not pooled": (
        {"pooling_mode": "mean", "include_prompt": False},
        False,
        {"config_sentence_transformers.json": PROMPTS},
    ),
}


def ours(encoder, texts=TEXTS, **settings):
    """Return the vectors that a model gives the texts, at length 1."""
    trainer = Trainer(configure(as_pretrained(str(encoder), settings)), Texts(texts), 0)
    trainer.model.eval()
    if settings.get("model") == "frozen":
        vectors = torch.from_numpy(trainer.model.vectors(np.arange(len(texts))))
    else:
        vectors = features(trainer, np.arange(len(texts)))
    return vectors / vectors.norm(dim=1, keepdim=True)


def theirs(encoder, texts=TEXTS):
    """Return the library's vectors, at length 1."""
    return SentenceTransformer(str(encoder), device="cpu").encode(
        texts, convert_to_tensor=True, normalize_embeddings=True
    )


def variant(tiny, name):
    """Write one of the variants of a tiny sentence encoder, and return its folder."""
    pooling, dense, files = VARIANTS[name]
    folder = sentence_model(tiny / "bert", pooling, dense)
    for file, content in files.items():
        write(folder / file, json.dumps(content))
    return folder


@pytest.mark.parametrize("name", VARIANTS)
def test_the_vectors_are_the_librarys_own(tiny, name):
    folder = variant(tiny, name)
    expected = theirs(folder)
    for settings in ({}, {"model.train_layers": 1}, {"model": "frozen"}):
        torch.testing.assert_close(ours(folder, **settings), expected, atol=1e-5, rtol=0)


def test_weights_in_torchs_own_files_are_loaded_and_exported(tiny, train, cli):
    folder = variant(tiny, "cls, dense")
    expected = theirs(folder)
    for file in list(folder.rglob("model.safetensors")):
        torch.save(load_file(file), file.with_name("pytorch_model.bin"))
        file.unlink()
    with mock.patch.object(hub, "_TORCH_THAT_UNPICKLES_SAFELY", (99, 0)), pytest.raises(Refusal, match="run code"):
        ours(folder)
    if torch.__version__ < "2.6":
        pytest.skip("this torch cannot load such files safely")
    torch.testing.assert_close(ours(folder), expected, atol=1e-5, rtol=0)
    answer = train("frozen", f"model.encoder={folder}")
    cli("export", "--to", "away")
    shutil.rmtree(folder)
    assert cli("predict", "away", "--test").json["test/acc"] == mean(answer)


@pytest.mark.parametrize("change", [{"type": "os.system"}, {"type": "own.Pooling"}, {"path": "../elsewhere"}])
def test_foreign_code_and_folders_are_refused(tiny, change):
    folder = variant(tiny, "max, short")
    listing = json.loads((folder / "modules.json").read_text())
    listing[1] |= change
    write(folder / "modules.json", json.dumps(listing))
    with pytest.raises(Refusal, match=r"modules\.json"):
        ours(folder)


@pytest.fixture
def empty_hub_cache(here, monkeypatch):
    """Give the hub's client a new cache, and forget what this process has loaded."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(here / "hub"))
    monkeypatch.setenv("SWEEPER_CACHE", str(here / "cache"))
    loaded = (hub.describe, hub.download, sentence_modules.read)
    for function in loaded:
        function.cache_clear()
    yield here / "hub"
    for function in loaded:
        function.cache_clear()


@pytest.mark.slow
@pytest.mark.integration
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "distiluse-base-multilingual-cased-v2"])
def test_a_hub_model_that_transformers_cached_first_is_completed(empty_hub_cache, name):
    name = f"sentence-transformers/{name}"
    hf.AutoModel.from_pretrained(name, cache_dir=empty_hub_cache)
    assert not list(empty_hub_cache.rglob("modules.json"))
    texts = ["The weather is lovely today.", "He drove to the stadium. " * 60]
    found = ours(name, texts)
    torch.testing.assert_close(found, theirs(name, texts), atol=1e-5, rtol=0)


def cached_in_part(tiny, cache):
    """Put a tiny model into the hub's cache as transformers would, without the files of sentence-transformers."""
    repository = cache / "models--some--model"
    write(repository / "refs/main", "a" * 40)
    shutil.copytree(tiny / "bert", repository / "snapshots" / ("a" * 40))
    return "some/model"


def test_a_cached_model_that_may_be_incomplete_is_not_used_without_the_hub(tiny, empty_hub_cache, monkeypatch):
    name = cached_in_part(tiny, empty_hub_cache)
    real_download = huggingface_hub.hf_hub_download
    failures = [OSError("no connection"), OSError("404")]
    failures[1].response = mock.Mock(status_code=404)

    def download(*arguments, local_files_only=False, **options):
        if local_files_only:
            return real_download(*arguments, local_files_only=True, **options)
        raise failures.pop(0)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(Refusal, match=r"does not tell whether it has modules\.json"):
        ours(name)
    torch.testing.assert_close(ours(name), ours(tiny / "bert"))
    sentence_modules.read.cache_clear()
    ours(name)  # the hub is asked once


def test_a_gated_model_says_how_to_get_access(empty_hub_cache, monkeypatch):
    gated = huggingface_hub.errors.GatedRepoError("401", response=mock.MagicMock(headers={}))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=gated))
    with pytest.raises(Refusal, match=r"is gated.*huggingface\.co/some/model.*HF_TOKEN"):
        hub.describe("some/model", None)


@pytest.mark.parametrize("model", ["frozen", "encoder"])
def test_what_is_cached_is_computed_without_tf32(tiny, model):
    params = as_pretrained(str(tiny / "bert"), {"model": model}) | {"precision": "tf32"}
    trainer = Trainer(configure(params), Texts([f"w1 {model}"]), 0)
    switches = []
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: switches.append(torch.backends.cuda.matmul.allow_tf32)
    ):
        trainer.model.expect(np.arange(1))
    assert set(switches) == {False}
    assert torch.backends.cuda.matmul.allow_tf32
