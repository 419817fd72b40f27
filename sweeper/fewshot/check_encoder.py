"""A pretrained encoder is checked in two steps: its shape from its config file, and then its weights."""

from typing import Any

from sweeper import storage
from sweeper.errors import Refusal
from sweeper.fewshot.caption import model_name
from sweeper.fewshot.config import Config
from sweeper.fewshot.data import hub
from sweeper.fewshot.defaults import chosen_learner
from sweeper.fewshot.families import family_of
from sweeper.fewshot.families.base import PROMPT
from sweeper.fewshot.models import sentence_modules
from sweeper.fewshot.models.blocks import cached_on_disk
from sweeper.fewshot.resolved import Resolved
from sweeper.trial import Context

SPECIAL_TOKENS = 4
SENTENCE_MARKS = 2
"""One token opens a single text, and one closes it."""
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
        resolved.caption.append(f"The pretrained {encoder.heads} heads are re-split, and none is removed.")
    if layers < encoder.layers and "model.layers" not in context.axes:
        resolved.caption.append(f"Of {model_name(config)}, the first {layers} of {encoder.layers} layers are kept.")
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
    """Download the encoder, try out one that the user chose, and take over a sentence encoder's own settings."""
    params, family = resolved.params, family_of(config)
    hub.download(params["model.encoder"], params["model.revision"])
    if "model.encoder" in given:  # the built-in models' own encoders are known to be whole
        _try_out(family.uses_pooler, resolved)
    if PROMPT in family.reads:
        modules = sentence_modules.read(params["model.encoder"], params["model.revision"])
        _resolve_reading(modules, given, params)
        if family.is_sentence_encoder:
            _resolve_pooling(modules, given, resolved)
        elif modules.exceeds_settings or modules.pooling != "mean":
            params["model.own_modules"] = True


def _try_out(uses_pooler: bool, resolved: Resolved) -> None:
    """Load and run the encoder, once for each version of its files, and refuse one that would score wrongly."""
    params = resolved.params
    folder = hub.download(params["model.encoder"], params["model.revision"])
    model = Config.of(params).model
    masked = model.code.endswith(":Prompt")
    cut = bool(params.get("model.train_layers"))

    def try_out() -> dict[str, bool]:
        from sweeper.fewshot.models.probe import probe

        return probe(model, masked, cut)

    key = storage.digest([2, hub.identity(folder, model.revision), model.layers, masked, cut])
    facts = cached_on_disk(storage.cache_dir() / "checked" / key, try_out)
    if facts["lacks_pooler"] and uses_pooler:
        resolved.notes.append(f"The encoder of model={model.name} comes without a pooler, which starts at random.")


def _resolve_reading(modules: sentence_modules.Modules, given: dict[str, Any], params: dict[str, Any]) -> None:
    """Use the prompt and the text length that the encoder names, unless the user set them."""
    if "model.prompt" not in given:
        params["model.prompt"] = modules.prompt
    if modules.max_length:
        longest = hub.describe(params["model.encoder"], params["model.revision"]).longest_text
        wanted = given.get("model.max_tokens", modules.max_length - SENTENCE_MARKS)
        params["model.max_tokens"] = min(int(wanted), longest - SENTENCE_MARKS)


def _resolve_pooling(modules: sentence_modules.Modules, given: dict[str, Any], resolved: Resolved) -> None:
    """Use the pooling and normalisation that the encoder names, unless the user set them."""
    params = resolved.params
    own = {"model.pooling": modules.pooling, "model.normalize": modules.normalize}
    params |= {key: value for key, value in own.items() if key not in given}
    if modules.has_layers and params["model.pooling"].count("+") != modules.pooling.count("+"):
        raise Refusal(
            f"model.pooling={params['model.pooling']} does not fit the dense layer of {params['model.encoder']}."
        )
    if modules.exceeds_settings:
        resolved.fingerprint["modules"] = "all followed"
