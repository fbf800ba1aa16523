"""A tokenizer in which no text can become a control token.

Each control token is renamed to a secret of the same length, and keeps its id. Text is
*armed* by writing the secrets in place of the control tokens that the template itself wrote.
One ordinary `encode` then gives the model's usual ids, while a `<|im_end|>` that was not armed
is only characters.
"""

import itertools
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import orjson
from tokenizers import Tokenizer

from rollmesh.core.errors import InputError

# Digits, which come through tojson, trim, upper and the like unchanged.
SHIELD = str(10**24 + secrets.randbelow(10**24))
_PRIVATE_USE = range(0xF0000, 0xFFFFE)
_CONTEXT_CHARS = 64
_TAG_STARTS, _TAG_ENDS = "<[\uff5c", ">]\uff5c"  # the last is DeepSeek's full-width bar


class Vocabulary:
    def __init__(self, definition: dict[str, Any]) -> None:
        added = definition.get("added_tokens") or []
        self._secret = {t["content"]: _secret(len(t["content"])) for t in added if _is_control(t)}
        self._name = {secret: name for name, secret in self._secret.items()}
        try:
            renamed = orjson.dumps(_renamed(definition, self._secret))
            self._tokenizer = Tokenizer.from_buffer(renamed)
        except Exception as error:
            raise InputError(f"Cannot load tokenizer.json: {error}") from None
        self.control = any_of(self._secret)
        self.armed_control = any_of(self._name)
        self.control_ids = frozenset(map(self.id_of, self._name))

    def shield(self, text: str) -> str:
        """Breaks up whatever looks like a control token, until the real ones are armed."""
        return self.control.sub(lambda m: m[0][0] + SHIELD + self.shield(m[0][1:]), text)

    def shield_json(self, value: Any) -> Any:
        """String by string, because JSON's escapes would hide a token with a quote in it."""
        if isinstance(value, dict):
            return {self.shield(key): self.shield_json(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.shield_json(each) for each in value]
        return self.shield(value) if isinstance(value, str) else value

    def arm(self, text: str) -> str:
        return self.control.sub(lambda match: self._secret[match[0]], text).replace(SHIELD, "")

    def disarm(self, armed: str) -> str:
        return self.armed_control.sub(lambda match: self._name[match[0]], armed)

    def encode(self, armed: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and each one's range of characters."""
        # Unlike `encode`, the batch form lets other threads run.
        (encoding,) = self._tokenizer.encode_batch([armed], add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def encode_after(self, before: str, armed: str) -> list[int]:
        """The ids of text that follows `before`, whose own ids are already fixed."""
        # Not by itself if that can be helped: some tokenizers mark the start of a text.
        for context in (before[-_CONTEXT_CHARS:], "\n", ""):
            ids, offsets = self.encode(context + armed)
            if not any(start < len(context) < end for start, end in offsets):
                break
        return [id for id, (start, _) in zip(ids, offsets, strict=True) if start >= len(context)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.disarm(self.decode_armed(ids))

    def decode_armed(self, ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(list(ids), skip_special_tokens=False)
        return text

    def id_of(self, armed_token: str) -> int | None:
        id: int | None = self._tokenizer.token_to_id(armed_token)
        return id

    def token_of(self, id: int) -> str | None:
        token: str | None = self._tokenizer.id_to_token(id)
        return token


def any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest. As a trie, because a vocabulary may reserve thousands of tokens."""

    def branch(suffixes: list[str]) -> str:
        groups = itertools.groupby(filter(None, suffixes), key=lambda suffix: suffix[0])
        options = [re.escape(first) + branch([s[1:] for s in group]) for first, group in groups]
        if len(options) > 1 or (options and "" in suffixes):
            return f"(?:{'|'.join(options)}){'?' if '' in suffixes else ''}"
        return "".join(options)

    return re.compile(branch(sorted(words)) or "(?!)")


def _is_control(token: dict[str, Any]) -> bool:
    """Some vocabularies add ordinary text too, such as runs of spaces. Tags are not that."""
    text = token["content"]
    return len(text) > 1 and bool(
        token.get("special") or (text[0] in _TAG_STARTS and text[-1] in _TAG_ENDS)
    )


def _secret(length: int) -> str:
    draws = memoryview(secrets.token_bytes(4 * length)).cast("I")
    return "".join(chr(_PRIVATE_USE[draw % len(_PRIVATE_USE)]) for draw in draws)


def _renamed(definition: dict[str, Any], secret: dict[str, str]) -> dict[str, Any]:
    """The model's own vocabulary may hold control tokens too, and could reach them from text."""
    model = dict(definition["model"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {secret.get(token, token): id for token, id in model["vocab"].items()}
    else:
        model["vocab"] = [[secret.get(token, token), score] for token, score in model["vocab"]]
    if model.get("unk_token") in secret:
        model["unk_token"] = secret[model["unk_token"]]
    if merges := model.get("merges"):
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)
        model["merges"] = [
            (a, b) for a, b in pairs if not (a in secret or b in secret or a + b in secret)
        ]
    added = [
        token | {"content": secret[token["content"]], "normalized": False}
        if token["content"] in secret
        else token
        for token in definition.get("added_tokens") or []
    ]
    unused = dict.fromkeys(("post_processor", "padding", "truncation"))
    return definition | unused | {"model": model, "added_tokens": added}
