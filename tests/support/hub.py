"""Real models and tokenizers, where they can be had."""

from pathlib import Path

import huggingface_hub
import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name, weights=False):
    patterns = ["tokenizer*.json", "special_tokens_map.json", "*config.json"]
    try:
        return Path(
            huggingface_hub.snapshot_download(
                name, allow_patterns=patterns + ["model.safetensors"] * weights
            )
        )
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
