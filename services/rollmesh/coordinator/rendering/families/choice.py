"""Which renderer a run gets, and which family."""

import importlib.metadata
import os
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, require, unknown


def choose_renderer(model: pb.Model) -> str:
    name = published_name(model)
    if model.chat_template or not _is_mentioned(name):
        return "template"
    known = require("renderers.base", "renderers")
    family = known.MODEL_RENDERER_MAP.get(name)
    fits = family and not _problem(name, family) and name not in known.MULTIMODAL_MODELS
    return "renderers" if fits else "template"


def keep_choice(given: pb.Model, stored: pb.Model) -> None:
    """A run that is created again is not chosen for again: the extra may have come or gone."""
    if not given.renderer and stored.renderer in ("template", "renderers"):
        given.renderer = stored.renderer


def published_name(model: pb.Model) -> str:
    """What follows `renderers:`, or else the run's nearest thing to a Hugging Face name."""
    named = model.renderer.partition(":")[2]
    is_folder = os.path.isdir(model.tokenizer or ".")  # noqa: PTH112  # Path's raises on a long name
    return named or (model.name if is_folder else model.tokenizer)


def family_of(name: str) -> str:
    """`name` is a model's or a family's."""
    models: dict[str, str] = require("renderers.base", "renderers").MODEL_RENDERER_MAP
    family = models.get(name, name)
    if problem := _problem(name, family):
        raise InputError(
            f'For {name}, the renderers package {problem}. Set model.renderer to "template".'
        )
    if family not in models.values():
        served = {each for each in models.values() if not _problem("", each)}
        raise InputError(
            f"{unknown('model or family', name, served)} For a fine-tuned model, set "
            'model.renderer to "renderers:FAMILY", or to "renderers:" and its base model\'s name.'
        )
    return family


def _problem(name: str, family: str) -> str | None:
    if family == "gpt-oss":
        return "downloads a vocabulary of its own, and ignores the run's tokenizer"
    if family == "qwen3" and name.endswith("-2507"):
        return "writes the first Qwen3's turns, which differ from this model's"
    return None


def _is_mentioned(name: str) -> bool:
    """Importing the package takes two seconds, which a look at its source spares other models."""
    try:
        source = importlib.metadata.distribution("renderers").locate_file("renderers/base.py")
    except importlib.metadata.PackageNotFoundError:
        return False
    return "/" in name and f'"{name}"' in Path(str(source)).read_text(encoding="utf-8")
