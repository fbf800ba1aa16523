"""A transformers model, as a function from growing sequences to their next logits."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rollmesh.core.errors import InputError
from rollmesh.policy import experts
from rollmesh.policy.sampler import Logits
from rollmesh.policy.vision import TOKEN_TYPES, Vision

# What the releases of transformers 5 call the cache, newest first.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_CONTEXT_NAMES = ("max_position_embeddings", "max_seq_len")


class Model:
    """A causal language model that is already loaded and in eval mode. It is never changed."""

    def __init__(
        self, name: str, module: Any, vision: Vision | None = None, version: int | None = None
    ) -> None:
        self.name = name
        self.version = version
        self.module = module
        self._vision = vision
        self.expert_layers = experts.expert_layers(module)
        self.vocabulary_size: int = module.get_input_embeddings().num_embeddings
        self.context_length = _context_length(module.config.get_text_config(decoder=True))
        # Models swallow arguments that they do not know, so only the signature tells.
        self._parameters = inspect.signature(module.forward).parameters
        self._cache_name = next((n for n in _CACHE_NAMES if n in self._parameters), "")
        # A model that counts positions by itself may count the padding too.
        self.allows_padding = "position_ids" in self._parameters

    @property
    def vision(self) -> Vision:
        if self._vision is None:
            raise InputError(f"{self.name} takes no images. Use a vision model.")
        return self._vision

    def image_inputs(
        self, images: Sequence[bytes], token_ids: Sequence[int]
    ) -> dict[str, torch.Tensor]:
        """The module's further arguments for one sequence, which has the images' tokens."""
        inputs = self.vision.inputs(images, token_ids) if images else {}
        device, dtype = self.module.device, self.module.dtype
        return {
            name: tensor.to(device, dtype if tensor.is_floating_point() else None)
            for name, tensor in inputs.items()
            if name in self._parameters or name not in TOKEN_TYPES
        }

    @torch.no_grad()
    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor | None, cache: Any, **image_inputs: torch.Tensor
    ) -> tuple[Logits, Any]:
        """The logits after `ids`, and the new cache.

        `mask` covers the cached tokens too. Without one, the model counts positions in its own way.
        """
        inputs = {"input_ids": ids, "use_cache": True, self._cache_name: cache, "logits_to_keep": 1}
        if self.allows_padding and mask is not None:
            positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
            inputs |= {"attention_mask": mask, "position_ids": positions[:, -ids.shape[1] :]}
        known = {name: value for name, value in inputs.items() if name in self._parameters}
        output = self.module(**known, **image_inputs)
        if (cache := output.get(self._cache_name)) is None:
            raise InputError("It is not a causal language model with a cache.")
        return output.logits[:, -1].float().cpu().numpy(), cache


class Decoding:
    """Left-padded sequences that grow by one token at a time, and their cache."""

    def __init__(
        self,
        model: Model,
        sequences: Sequence[Sequence[int]],
        images: Sequence[bytes] = (),
        with_experts: bool = False,
    ) -> None:
        """With images, there is one sequence."""
        self._model = model
        self._images = images
        self._watched = model.expert_layers if with_experts else []
        self._sequences = sequences
        self._mask = torch.empty(0)
        self._cache: Any = None
        self.width = max(map(len, sequences))
        self.experts: experts.Choices = np.empty(0, np.int32)
        """For each sequence, those of the tokens that the last step read."""

    def start(self) -> Logits:
        """Read the sequences, and give the logits that follow each."""
        ids = self._padded(self._sequences)
        self._mask = self._padded([[1] * len(sequence) for sequence in self._sequences])
        return self._forward(ids, **self._model.image_inputs(self._images, self._sequences[0]))

    def extend(self, sources: list[int], token_ids: list[int]) -> Logits:
        """Sequence i becomes sequence `sources[i]` plus `token_ids[i]`. The others are dropped."""
        if sources != list(range(len(self._mask))):
            index = self._tensor(sources)
            self._mask = self._mask[index]
            self._cache.reorder_cache(index)  # the one way to select that every cache has
        self.width += 1
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return self._forward(self._tensor(token_ids)[:, None])

    def _forward(self, ids: torch.Tensor, **image_inputs: torch.Tensor) -> Logits:
        # After an image, some models' positions no longer count tokens (Qwen2-VL's M-RoPE).
        mask = None if self._images else self._mask
        with experts.recording(self._watched) as chosen:
            logits, self._cache = self._model.forward(ids, mask, self._cache, **image_inputs)
        if self._watched:
            self.experts = experts.by_token(chosen, ids)
        return logits

    def _padded(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        return self._tensor([[0] * (self.width - len(row)) + list(row) for row in rows])

    def _tensor(self, values: list[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self._model.module.device)


def _context_length(config: Any) -> int:
    """0 if the model names none."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Once any row passes this length, every position in the batch is encoded differently.
        return int(rope["original_max_position_embeddings"])
    return max(0, *(int(getattr(config, name, None) or 0) for name in _CONTEXT_NAMES))
