"""From the parts of a GenerateRequest to a prompt that the model can take."""

import asyncio
import hashlib
import io
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError, OutOfRange
from rollmesh.core.settings import check_ranges
from rollmesh.policy.reply import Reply

if TYPE_CHECKING:
    from rollmesh.policy.model import Model

MAX_REQUEST_BYTES = 8 << 20
MAX_IMAGE_BYTES = 64 << 20


async def read(parts: AsyncIterator[pb.GenerateRequest], model: "Model") -> Reply:
    request, size, image_size = pb.GenerateRequest(), 0, 0
    # Read to the end even past a cap: a client that is still writing may miss the status.
    async for part in parts:
        in_images = sum(map(len, part.image_chunks))
        size, image_size = size + part.ByteSize() - in_images, image_size + in_images
        if size <= MAX_REQUEST_BYTES and image_size <= MAX_IMAGE_BYTES:
            request.MergeFrom(part)
    check_ranges(request.sampling, "sampling.")
    _check_room(len(request.prompt_ids), model)
    if size > MAX_REQUEST_BYTES:
        raise InputError(f"The request is larger than {MAX_REQUEST_BYTES >> 20} MiB.")
    if image_size > MAX_IMAGE_BYTES:
        raise InputError(f"The prompt's images take more than {MAX_IMAGE_BYTES >> 20} MiB.")
    _check_ids(request, model)
    images, placeholders = _images(request), []
    if images:
        placeholders = await asyncio.to_thread(_expand, request, images, model)
    if request.HasField("experts_from"):
        _check_experts(request, model)
    return Reply(request, model.context_length, images, placeholders)


def _check_room(length: int, model: "Model") -> None:
    if 0 < model.context_length <= length:
        raise OutOfRange(
            f"The prompt leaves no room in a context of {model.context_length} tokens."
        )


def _check_ids(request: pb.GenerateRequest, model: "Model") -> None:
    if not request.prompt_ids:
        raise InputError("prompt_ids is empty.")
    for name, ids in (("prompt_ids", request.prompt_ids), ("stop_ids", request.stop_ids)):
        if (largest := max(ids, default=0)) >= model.vocabulary_size:
            raise InputError(
                f"{name} holds {largest}, but the vocabulary of {model.name} has only "
                f"{model.vocabulary_size} ids. Is the tokenizer another model's?"
            )


def _check_experts(request: pb.GenerateRequest, model: "Model") -> None:
    if not model.expert_layers:
        raise InputError(
            f"{model.name} has no experts whose routing can be read. Unset model.routed_experts."
        )
    if request.experts_from >= len(request.prompt_ids):
        raise InputError("experts_from is past the prompt.")


def _images(request: pb.GenerateRequest) -> tuple[bytes, ...]:
    if any(image.url for image in request.images):
        raise InputError("rollmesh never fetches an image. Give its bytes, as a data: URL.")
    joined, blobs = b"".join(request.image_chunks), [image.blob for image in request.images]
    if len(joined) == sum(blob.size for blob in blobs):
        file = io.BytesIO(joined)
        images = tuple(file.read(blob.size) for blob in blobs)
        if [hashlib.sha256(data).hexdigest() for data in images] == [b.sha256 for b in blobs]:
            return images
    raise InputError("image_chunks does not have the sizes and hashes of the images' blobs.")


def _expand(
    request: pb.GenerateRequest, images: tuple[bytes, ...], model: "Model"
) -> list[pb.Placeholder]:
    """Puts each image's tokens in the request. The pixels are too large to wait in the queue."""
    ids: list[int] = []
    spans = []
    for piece in model.vision.expand(request.prompt_ids, images):
        spans.append(pb.Placeholder(start=len(ids), end=len(ids) + len(piece)))
        ids += piece
        _check_room(len(ids), model)
    request.prompt_ids[:] = ids
    return spans[1::2]
