"""A pretrained encoder is checked in two steps: its shape from its config file, and then its weights."""

from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import hub, sentence_modules
from sweeper.fewshot.defaults import chosen_learner
from sweeper.fewshot.families import family_of
from sweeper.fewshot.models.blocks import cached_on_disk
from sweeper.fewshot.resolved import Resolved
from sweeper.trial import Context

SPECIAL_TOKENS = 4
READ_FROM_CACHE = 0.05
"""Reading cached features takes this share of the time that computing them does."""
LORA_WEIGHTS_PER_LAYER = 18
"""A layer's low-rank updates have this many parameters, times the rank and the width."""


def resolve_shape(config: Config, context: Context, resolved: Resolved) -> None:
    """Pin the encoder's revision, fit the layers, heads and text length to it, and say so in the caption."""
    model, params = config.model, resolved.params
    encoder = hub.describe(params["model.encoder"], model.revision)
    params["model.revision"] = encoder.revision
    if encoder.revision is None:
        resolved.files["model.encoder"] = encoder.folder
    if model.max_tokens > encoder.positions - SPECIAL_TOKENS:
        params["model.max_tokens"] = encoder.positions - SPECIAL_TOKENS
    shape = encoder.resize(params.get("model.layers"), params.get("model.heads"))
    params |= {key: value for key, value in shape.items() if key in params}
    layers = shape["model.layers"]

    if shape["model.heads"] != encoder.heads:
        resolved.caption.append(
            f"model.heads re-splits the pretrained weights; no head is removed, and only {encoder.heads} heads is "
            "what was pretrained."
        )
    if layers < encoder.layers and "model.layers" not in context.axes:
        resolved.caption.append(f"model={model.name} keeps {layers} of its {encoder.layers} layers.")
    resolved.caption.append("Pretrained encoders may have seen these texts.")

    resolved.encoder_weights = encoder.weights(layers)
    if "model.train_layers" in params:
        _resolve_trained_layers(config, encoder, layers, resolved)
    shares_features = family_of(config).shares_features_across_depths(chosen_learner(config).adapts)
    if shares_features and encoder.kind in hub.PACKED and _has_deeper_cell(layers, context):
        resolved.work_left = READ_FROM_CACHE


def _has_deeper_cell(layers: int, context: Context) -> bool:
    """Return whether another cell of the sweep keeps more layers."""
    return any(isinstance(other, int) and other > layers for other in context.axes.get("model.layers", ()))


def _resolve_trained_layers(config: Config, encoder: hub.Encoder, layers: int, resolved: Resolved) -> None:
    """Limit `model.train_layers` to the layers that are kept, and count the weights that change."""
    model, family = config.model, family_of(config)
    asked = model.train_layers
    if asked is not None and asked > max(encoder.layers, family.defaults.get("model.train_layers", 0)):
        raise Refusal(f"model.train_layers={asked}, but {encoder.name} has {encoder.layers} layers.")

    if asked is None and not model.lora_rank and not family.is_sentence_encoder:
        trained = encoder.weights(layers)  # the embeddings train too
    else:
        top = layers if asked is None else min(asked, layers)
        resolved.params["model.train_layers"] = top
        if model.lora_rank:
            trained = top * LORA_WEIGHTS_PER_LAYER * model.lora_rank * encoder.width
        else:
            trained = encoder.weights(top) - encoder.weights(0)
    if model.lora_rank and model.lora_rank > encoder.width:
        raise Refusal(f"model.lora_rank={model.lora_rank} must be at most the width {encoder.width} of {encoder.name}.")
    if config.train.epochs or chosen_learner(config).adapts:
        resolved.trained_weights = trained

    runs_through_transformers = family.is_sentence_encoder or encoder.kind not in hub.PACKED
    if runs_through_transformers and trained and config.train.epochs and model.dropout:
        resolved.fingerprint["dropout"] = "in every epoch"


def fetch_and_try(config: Config, given: dict[str, Any], resolved: Resolved) -> None:
    """Download the encoder, take over a sentence encoder's own pooling, and try out an encoder that the user chose."""
    params, family = resolved.params, family_of(config)
    folder = hub.download(params["model.encoder"], params["model.revision"])
    if family.is_sentence_encoder:
        _resolve_pooling(given, params)
    if "model.encoder" not in given:  # the built-in models' own encoders are known to be whole
        return
    model = Config.of(params).model
    masked = model.code.endswith(":Prompt")
    cut = bool(params.get("model.train_layers"))

    def try_out() -> dict[str, bool]:
        from sweeper.fewshot.models.probe import probe

        return probe(model, masked, cut)

    key = storage.digest([2, hub.identity(folder, model.revision), model.layers, masked, cut])
    facts = cached_on_disk(storage.cache_dir() / "checked" / key, try_out)
    if facts["lacks_pooler"] and family.uses_pooler:
        resolved.notes.append(f"The encoder of model={model.name} comes without a pooler, which starts at random.")


def _resolve_pooling(given: dict[str, Any], params: dict[str, Any]) -> None:
    """Use the pooling and normalisation that the encoder names, unless the user set them."""
    modules = sentence_modules.read(params["model.encoder"], params["model.revision"])
    own = {"model.pooling": modules.pooling, "model.normalize": modules.normalize}
    params |= {key: value for key, value in own.items() if key not in given}
    if modules.dense and params["model.pooling"].count("+") != modules.pooling.count("+"):
        raise Refusal(
            f"model.pooling={params['model.pooling']} does not fit the dense layer of {params['model.encoder']}."
        )
