"""Loading a model quietly, and refusing one that would give wrong logprobs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from rollmesh.core.errors import InputError, unknown
from rollmesh.policy.model import Decoding, Model
from rollmesh.policy.vision import Vision

_DTYPES = ("auto", "float32", "bfloat16", "float16")
_MAX_REASON_CHARS = 300


def load(name: str, device: str, dtype: str) -> Model:
    if dtype not in _DTYPES:
        raise unknown("dtype", dtype, _DTYPES)
    place = _find_device(device)
    if dtype == "auto" and place.type == "cpu":
        dtype = "float32"
    try:
        with _quietly():
            source = locate(name)
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            vision = Vision(source) if sees_images(config) else None
            model = Model(source, _read_weights(source, config, dtype).to(place), vision)
            Decoding(model, [[0]]).start()  # fail now rather than on every call
    except Exception as error:
        raise InputError(f"Cannot load the model {name!r}: {_reason(error)}") from error
    return model


def locate(name: str) -> str:
    """A Hub name or a full path: callers load the tokenizer by it, from another working folder."""
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        return str(folder.resolve())
    if folder.is_file():
        raise InputError("It is a file. Name a Hugging Face model, or a folder that holds one.")
    if name.startswith((".", "/", "~")):
        raise InputError("There is no such folder.")
    return name


def sees_images(config: Any) -> bool:
    is_listed = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return is_listed and not config.is_encoder_decoder


def _read_weights(source: str, config: Any, dtype: str) -> Any:
    kind = (
        transformers.AutoModelForImageTextToText
        if sees_images(config)
        else transformers.AutoModelForCausalLM
    )
    loaded: Any = kind.from_pretrained(
        source, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    module, report = loaded
    # transformers fills these with random numbers, and only warns.
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"Its checkpoint lacks weights, such as {missing[0]}.")
    return module


def _find_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
        )
    try:
        return torch.zeros(1, device=name).device
    except Exception as error:  # each of torch's backends raises a type of its own
        raise InputError(f"Cannot use the device {name!r}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:_MAX_REASON_CHARS] or type(error).__name__


@contextmanager
def _quietly() -> Iterator[None]:
    """Only a download shows progress."""
    logs = transformers.logging
    with ExitStack() as undo:
        undo.callback(logs.set_verbosity, logs.get_verbosity())
        logs.set_verbosity_error()
        if logs.is_progress_bar_enabled():
            # Each of its switches also throws the Hub's, whose bars are to stay as they are.
            as_before = (
                disable_progress_bars if are_progress_bars_disabled() else enable_progress_bars
            )
            undo.callback(as_before)
            undo.callback(logs.enable_progress_bar)
            logs.disable_progress_bar()
            as_before()
        yield
