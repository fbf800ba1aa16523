"""Tensors as blocks of rows, without NumPy."""

import math
from collections.abc import Iterator

from rollmesh import v1 as pb

ITEM_BYTES = {"uint8": 1, "uint16": 2, "int32": 4}
BLOCK_BYTES = 512 << 10
MAX_DIMENSIONS = 8  # multiplying a long shape out takes quadratic time


def row_bytes(tensor: pb.Tensor) -> int:
    return ITEM_BYTES[tensor.dtype] * math.prod(tensor.shape[1:])


def is_whole(tensor: pb.Tensor) -> bool:
    """Whether it has as many bytes as its shape and type call for."""
    known = tensor.dtype in ITEM_BYTES and 0 < len(tensor.shape) <= MAX_DIMENSIONS
    return known and len(tensor.data) == tensor.shape[0] * row_bytes(tensor)


def blocks(dtype: str, row_shape: list[int], data: bytes | memoryview) -> Iterator[pb.Tensor]:
    """The rows in `data`, as tensors that each fit in a message."""
    width = ITEM_BYTES[dtype] * math.prod(row_shape)
    step = max(BLOCK_BYTES // width, 1) * width
    for start in range(0, len(data), step):
        block = bytes(data[start : start + step])
        yield pb.Tensor(dtype=dtype, shape=[len(block) // width, *row_shape], data=block)
