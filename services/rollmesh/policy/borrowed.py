"""Generating with a model that a trainer is using on another thread."""

import copy
from typing import Any

import torch
import transformers

from rollmesh.core.errors import InputError, RollmeshError
from rollmesh.policy.model import Model
from rollmesh.policy.sampler import Logits
from rollmesh.policy.vision import Vision


class BorrowedModel(Model):
    """Shares the trainer's weights, as they are now, and none of its other state.

    So dropout, gradient checkpointing and an adapter that the trainer turns off for a while
    do not reach generation.
    """

    def __init__(self, name: str, trained: Any, vision: Vision | None, version: int) -> None:
        super().__init__(name, _twin(trained), vision, version)
        self._weights = [weight for weight in trained.parameters() if weight.requires_grad]
        self._writes = self._count_writes()

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Logits, Any]:
        result = super().forward(*args, **kwargs)
        if self._count_writes() != self._writes:
            raise RollmeshError(
                "The trainer changed the weights outside `with policy.updating(version=...)`."
            )
        return result

    def _count_writes(self) -> int:
        return sum(weight._version for weight in self._weights)


def unwrap(model: Any) -> Any:
    """The transformers model itself, or the one that PEFT has put its adapters into."""
    if not isinstance(model, transformers.PreTrainedModel) and hasattr(model, "get_base_model"):
        adapter = model.active_peft_config
        if adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None):
            raise InputError(
                "This PEFT adapter does not live in the model's layers, so it cannot be served. "
                "Use one that does, such as LoRA."
            )
        model = model.get_base_model()
    if not isinstance(model, transformers.PreTrainedModel):
        raise InputError(
            f"A {type(model).__name__} is not a transformers model. If it wraps one, pass that: "
            "`model.module`, or the model from before torch.compile."
        )
    # Gathering a shard needs every rank to run the same forward pass.
    if any(hasattr(w, "device_mesh") or not w.numel() for w in model.parameters()):
        raise InputError("The model's weights are sharded. Serve a whole copy, or use vLLM.")
    return model


def _twin(module: Any) -> Any:
    shared: dict[int, Any] = {id(buffer): buffer for buffer in module.buffers()}
    for weight in module.parameters():
        # Autocast caches the casts of trainable tensors, and ours would have no gradients.
        alias = torch.nn.Parameter(weight.detach(), False) if weight.requires_grad else weight
        shared[id(weight)] = alias
    twin = copy.deepcopy(module, shared).eval()
    vars(twin).pop("forward", None)  # TRL puts one here that would call the trainer's own module
    return twin
