"""Real models and tokenizers, where they can be had."""

from contextlib import suppress
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIONAL = [
    *(f"{each}_config.json" for each in ("tokenizer", "generation", "processor", "preprocessor")),
    *("config.json", "special_tokens_map.json", "chat_template.json", "chat_template.jinja"),
]


def download(name, weights=False):
    try:
        folder = Path(hf_hub_download(name, "tokenizer.json")).parent
        if weights:
            hf_hub_download(name, "model.safetensors", revision=folder.name)
        for file in OPTIONAL:
            with suppress(EntryNotFoundError):
                hf_hub_download(name, file, revision=folder.name)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return folder
