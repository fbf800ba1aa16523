"""Which renderer a run gets, and which family."""

import importlib.metadata
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, require, unknown

_REFUSED = {
    "default": "is its slow fallback, with no tools",
    "gpt-oss": "downloads a vocabulary of its own, and ignores the run's tokenizer",
}
# The package gives these the first Qwen3's turns, and their own templates write others.
_MISMATCHED = ("-Instruct-2507", "-Thinking-2507")


def choose_renderer(model: pb.Model) -> str:
    name = published_name(model)
    if model.chat_template or name.endswith(_MISMATCHED) or not _is_mentioned(name):
        return "template"
    known = require("renderers.base", "renderers")
    family = known.MODEL_RENDERER_MAP.get(name, "default")
    return "template" if family in _REFUSED or name in known.MULTIMODAL_MODELS else "renderers"


def keep_choice(given: pb.Model, stored: pb.Model) -> None:
    """A run that is created again is not chosen for again: the extra may have come or gone."""
    if not given.renderer and stored.renderer in ("template", "renderers"):
        given.renderer = stored.renderer


def published_name(model: pb.Model) -> str:
    """What follows `renderers:`, or else the run's nearest thing to a Hugging Face name."""
    named = model.renderer.partition(":")[2]
    return named or (model.name if Path(model.tokenizer).is_dir() else model.tokenizer)


def family_of(name: str) -> str:
    """`name` is a model's or a family's."""
    models: dict[str, str] = require("renderers.base", "renderers").MODEL_RENDERER_MAP
    family, served = models.get(name, name), set(models.values()) - _REFUSED.keys()
    if family in _REFUSED:
        raise InputError(
            f"The renderers package's {family!r} {_REFUSED[family]}. "
            'Set model.renderer to "template".'
        )
    if family not in served:
        raise InputError(
            f"{unknown('model or family', name, served)} For a fine-tuned model, set "
            'model.renderer to "renderers:FAMILY", or to "renderers:" and its base model\'s name.'
        )
    return family


def _is_mentioned(name: str) -> bool:
    """Importing the package takes two seconds, which a look at its source spares other models."""
    try:
        source = importlib.metadata.distribution("renderers").locate_file("renderers/base.py")
    except importlib.metadata.PackageNotFoundError:
        return False
    return "/" in name and f'"{name}"' in Path(str(source)).read_text(encoding="utf-8")
