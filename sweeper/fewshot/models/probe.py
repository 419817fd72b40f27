"""Trying out a user's choice of encoder before any trial runs, to refuse one that would only give wrong scores."""

from typing import Any

import torch
from torch import Tensor

from sweeper.errors import Refusal
from sweeper.fewshot.config import ModelConfig
from sweeper.fewshot.models import halves, pretrained


def probe(config: ModelConfig, masked: bool, cut: bool) -> dict[str, bool]:
    """Load and run the encoder, and return what was learnt about it.

    With `masked`, it must have its masked-word head. With `cut`, its top layers must run without the others.
    """
    setting = f"model.encoder={config.encoder}"
    try:
        _check(config, masked, cut, setting)
    except Refusal:
        raise
    except Exception as error:  # transformers and its loaders raise errors of many kinds
        first_line = str(error).strip().partition("\n")[0][:200]
        raise Refusal(
            f"{setting} does not load and run as a text encoder ({type(error).__name__}: {first_line})."
        ) from None
    return {"lacks_pooler": pretrained.borrowed(config, masked).lacks_pooler}


@torch.no_grad()
def _check(config: ModelConfig, masked: bool, cut: bool, setting: str) -> None:
    """Refuse an encoder that does not fit its tokenizer, reads in one direction, or lacks what the model needs."""
    tokenizer = pretrained.tokenizer(pretrained.folder_of(config))
    network = pretrained.borrowed(config, masked).base_model
    words = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    rows = network.get_input_embeddings().num_embeddings
    if len(words) < 2 or words[-1] >= rows:
        raise Refusal(
            f"{setting}: its tokenizer has {len(words):,} words, and its word table {rows:,} rows. Save the model's "
            "own tokenizer there, with tokenizer.save_pretrained."
        )

    # These two texts differ in their last word alone, which only an encoder's first token can see.
    ids = torch.tensor([[words[0], words[0], words[0]], [words[0], words[0], words[-1]]])
    hidden = network(ids, torch.ones_like(ids))[0]
    if torch.equal(hidden[0, 0], hidden[1, 0]):
        raise Refusal(f"{setting} is a decoder: a token does not see those after it. Use a BERT-like encoder.")

    needed_tokens = [tokenizer.cls_token_id, tokenizer.sep_token_id]
    if masked:
        needed_tokens.append(tokenizer.mask_token_id)
    if None in needed_tokens:
        raise Refusal(f"{setting}: its tokenizer lacks [CLS], [SEP] or [MASK], or their like. Use a BERT-like encoder.")
    if cut and not _runs_in_halves(network, config.train_layers or 0, ids, hidden):
        raise Refusal(f"{setting}: its top layers cannot run apart from the others. Use model.train_layers=0.")


def _runs_in_halves(network: Any, top_layers: int, ids: Tensor, expected: Tensor) -> bool:
    """Return whether running the lower layers and then the top ones gives the whole network's `expected` output."""
    if not halves.layers_name(network):
        return False
    cut = network.config.num_hidden_layers - top_layers
    mask = torch.ones_like(ids)
    lower_output = halves.run_below(network, cut, ids, mask)
    return torch.allclose(halves.Upper(network, cut)(ids, mask, lower_output), expected, atol=1e-4)
