"""Which experts a mixture-of-experts model sends each token to."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Choices = NDArray[np.int32]
"""The last two axes are the layers that have experts, and the experts of a token."""


def expert_layers(module: Any) -> list[torch.nn.Module]:
    """Those with transformers' common interface: (states, chosen experts, their weights)."""
    return [layer for layer in module.get_decoder().modules() if hasattr(layer, "_apply_gate")]


@contextmanager
def recording(layers: list[torch.nn.Module]) -> Iterator[list[torch.Tensor]]:
    """What the layers are really given. A router's logits miss its biases, groups and ties."""
    chosen: list[torch.Tensor] = []
    with ExitStack() as hooks:
        for layer in layers:
            hook = layer.register_forward_pre_hook(lambda _, args: chosen.append(args[1].cpu()))
            hooks.enter_context(hook)
        yield chosen


def by_token(chosen: list[torch.Tensor], ids: torch.Tensor) -> Choices:
    return torch.stack([layer.unflatten(0, ids.shape) for layer in chosen], dim=2).int().numpy()
