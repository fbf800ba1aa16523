"""Our vocabulary, in the shape of the Hugging Face tokenizer that the package expects."""

import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rollmesh.coordinator.rendering.vocabulary import SHIELD, Vocabulary


@dataclass(frozen=True)
class Tokenizer:
    """Control tokens that a family writes as text get their ids. Shielded ones stay text."""

    vocabulary: Vocabulary
    name_or_path: str
    chat_template: str
    """With the name, it tells some families which of their variants to write."""
    unk_token_id = None

    def __call__(self, text: str, **options: Any) -> dict[str, Any]:
        ids, offsets = self.vocabulary.encode(self.vocabulary.arm(text))
        # Arming removed the shields, and the caller counts them.
        found = enumerate(re.finditer(SHIELD, text))
        if shields := [shield.start() - count * len(SHIELD) for count, shield in found]:

            def moved(position: int) -> int:
                return position + len(SHIELD) * bisect.bisect_right(shields, position)

            offsets = [(moved(start), moved(end)) for start, end in offsets]
        return {"input_ids": ids, "offset_mapping": offsets}

    def encode(self, text: str, **options: Any) -> list[int]:
        return self.vocabulary.encode(self.vocabulary.arm(text))[0]

    def decode(self, ids: Sequence[int], **options: Any) -> str:
        return self.vocabulary.decode(ids)

    def convert_tokens_to_ids(self, token: str) -> int | None:
        return self.vocabulary.id_of(self.vocabulary.arm(token))
