"""Reading a Hugging Face tokenizer's files, without transformers."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollmesh.core.errors import InputError

_OPTIONAL = [
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
]


@dataclass(frozen=True)
class TokenizerFiles:
    tokenizer: dict[str, Any]
    templates: dict[str, str]
    """By name: "default", and sometimes "tool_use"."""
    special_tokens: dict[str, str]
    """Such as `bos_token`, which templates may use."""
    eos_ids: list[int]


def read_tokenizer_files(name_or_folder: str) -> TokenizerFiles:
    folder = Path(name_or_folder)
    if not os.path.isdir(folder):  # noqa: PTH112  # Path's raises on a long name
        folder = _download(name_or_folder)
    if not (folder / "tokenizer.json").is_file():
        raise InputError(
            f"{name_or_folder} has no tokenizer.json. Write one with transformers: "
            "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)"
        )
    config = _json(folder / "special_tokens_map.json") | _json(folder / "tokenizer_config.json")
    special = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    eos = _json(folder / "generation_config.json").get("eos_token_id", [])
    eos_ids = [eos] if isinstance(eos, int) else eos or []
    return TokenizerFiles(
        _json(folder / "tokenizer.json"), _templates(folder, config), special, eos_ids
    )


def _templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    inline = (_json(folder / "chat_template.json") | config).get("chat_template") or []
    if isinstance(inline, str):
        inline = [{"name": "default", "template": inline}]
    templates = {entry["name"]: entry["template"] for entry in inline}
    for name, file in (("default", "chat_template.jinja"), ("tool_use", _OPTIONAL[-1])):
        if (folder / file).is_file():
            templates[name] = (folder / file).read_text(encoding="utf-8")
    return templates


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from None


def _download(name: str) -> Path:
    """File by file: when it cannot list the files, `snapshot_download` settles for the cache."""
    # Slow to import, and a folder does not need it.
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        folder = Path(hf_hub_download(name, "tokenizer.json")).parent
        commit = folder.name
        for file in _OPTIONAL:
            # The cache also knows which files a commit lacks.
            if try_to_load_from_cache(name, file, revision=commit) is None:
                with suppress(EntryNotFoundError):
                    hf_hub_download(name, file, revision=commit)
        return folder
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot get the tokenizer {name!r}. Name a folder or a Hugging Face model with "
            f"--tokenizer (model.tokenizer). Hugging Face says: {cause}"
        ) from None
