"""Loading a user's choice of encoder before any trial does, to refuse what would only give wrong scores."""

from pathlib import Path

import torch

from sweeper.errors import Refusal
from sweeper.fewshot.config import ModelConfig
from sweeper.fewshot.models import halves, pretrained


def probe(config: ModelConfig, masked: bool, cut: bool) -> dict[str, bool]:
    """`masked` asks for its masked-word head as well; `cut`, that its top layers can run apart."""
    name = f"model.encoder={config.encoder}"
    try:
        _probe(config, pretrained.folder_of(config), masked, cut, name)
    except Refusal:
        raise
    except Exception as error:  # whatever transformers and its loaders raise
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        raise Refusal(f"{name} does not load and run as a text encoder ({cause}).") from None
    return {"lacks_pooler": pretrained.borrowed(config, masked).lacks_pooler}


@torch.no_grad()
def _probe(config: ModelConfig, folder: Path, masked: bool, cut: bool, name: str) -> None:
    tokenizer, network = pretrained.tokenizer(folder), pretrained.borrowed(config, masked).base_model
    words = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    rows = network.get_input_embeddings().num_embeddings
    if len(words) < 2 or words[-1] >= rows:
        raise Refusal(
            f"{name}: its tokenizer has {len(words):,} words, and its word table {rows:,} rows. Save the model's own "
            "tokenizer there, with tokenizer.save_pretrained."
        )
    ids = torch.tensor([[words[0], words[0], word] for word in (words[0], words[-1])])
    mask = torch.ones_like(ids)
    hidden = network(ids, mask)[0]
    if torch.equal(hidden[0, 0], hidden[1, 0]):
        raise Refusal(f"{name} is a decoder: a token does not see those after it. Use a BERT-like encoder.")
    if None in (tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id if masked else 0):
        raise Refusal(f"{name}: its tokenizer lacks [CLS], [SEP] or [MASK], or their like. Use a BERT-like encoder.")
    if cut:
        at = network.config.num_hidden_layers - config.train_layers
        same = bool(halves.stack(network))
        if same:
            entering = halves.below(network, at, ids, mask)
            same = torch.allclose(halves.Upper(network, at)(ids, mask, entering), hidden, atol=1e-4)
        if not same:
            raise Refusal(f"{name}: its top layers cannot run apart from the others. Use model.train_layers=0.")
