"""Routed experts, in each of the encodings that servers send them in."""

import base64
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rollmesh import v1 as pb
from rollmesh.coordinator.engines.base import BadReply
from rollmesh.core import tensors


def from_npy(text: str) -> pb.Tensor:
    """vLLM's: a .npy file."""
    from numpy.lib.format import read_array  # slow to import

    with _decoding():
        array = read_array(io.BytesIO(_bytes(text)), allow_pickle=False)
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return _whole(pb.Tensor(dtype=array.dtype.name, shape=array.shape, data=data))


def from_object(given: Mapping[str, Any], first_row: int) -> pb.Tensor:
    """prime-rl's: raw bytes, with their shape and the position of their first row."""
    with _decoding():
        data = _bytes(given["data"])
        tensor = _whole(pb.Tensor(dtype=given["dtype"], shape=given["shape"], data=data))
        if (spare := first_row - given["start"]) < 0:
            raise ValueError(f"they start at position {given['start']}, and not {first_row}")
        if spare:
            tensor.data = data[spare * tensors.row_bytes(tensor) :]
            tensor.shape[0] = max(tensor.shape[0] - spare, 0)
        return tensor


def from_flat(text: str, rows: int, layers: int, choices: int) -> pb.Tensor:
    """SGLang's: int32 with no shape. `layers` is 0 until a reply has shown how many there are."""
    with _decoding():
        data = _bytes(text)
        layers = layers or len(data) // (tensors.ITEM_BYTES["int32"] * rows * choices)
    tensor = pb.Tensor(dtype="int32", shape=(rows, layers, choices), data=data)
    if not tensors.is_whole(tensor):
        raise BadReply(
            f"{len(data)} bytes of routed experts do not fit {rows} positions with "
            f"{choices} choices in each layer. Check model.experts_per_token."
        )
    return tensor


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy lets the errors of Python's own parser through
        raise BadReply(f"The routed experts cannot be read: {error}.") from None


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _whole(tensor: pb.Tensor) -> pb.Tensor:
    if tensor.dtype not in tensors.ITEM_BYTES:
        raise ValueError(f"they are {tensor.dtype:.20}, not one of {', '.join(tensors.ITEM_BYTES)}")
    if not tensors.is_whole(tensor):
        raise ValueError(f"{len(tensor.data)} bytes do not have the shape {tensor.shape[:8]}")
    return tensor
