"""What a model's own processor makes of images: their tokens, and their pixels."""

import functools
import io
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import PIL.Image
import torch
import transformers
from transformers.image_utils import load_image

from rollmesh.core.errors import InputError, explain

MAX_PIXELS = 32_000_000
TOKEN_TYPES = ("mm_token_type_ids", "token_type_ids")
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


class Vision:
    """The processor sees only the images, never the prompt, so no text is encoded again."""

    def __init__(self, source: Any) -> None:
        """A processor, or the name or folder to load one from at the first image."""
        self._source = source
        self._lock = threading.Lock()  # a tokenizer cannot be used by two threads at once

    def expand(self, prompt_ids: Sequence[int], images: Sequence[bytes]) -> Iterator[list[int]]:
        """The text before the first image, that image's tokens, the text after it, and so on."""
        with self._lock:
            mark = self._processor.tokenizer.convert_tokens_to_ids(self._mark)
        first, *texts = _split(prompt_ids, mark)
        if len(texts) != len(images):
            raise InputError(
                f"The request has {len(images)} images, and its prompt has {self._mark} "
                f"{len(texts)} times. Is the chat template another model's?"
            )
        yield first
        for image, text in zip(images, texts, strict=True):
            [tokens], _ = self._process([image])
            yield tokens
            yield text

    def inputs(self, images: Sequence[bytes], token_ids: Sequence[int]) -> dict[str, torch.Tensor]:
        """The arguments of `forward` for one sequence, in which the images are expanded."""
        runs, inputs = self._process(images)
        places = list(_find(runs, list(token_ids)))
        for name in inputs.keys() & TOKEN_TYPES:
            types = torch.zeros(1, len(token_ids), dtype=inputs[name].dtype)
            types[0, places] = inputs[name]
            inputs[name] = types
        return inputs

    def _process(self, images: Sequence[bytes]) -> tuple[list[list[int]], dict[str, torch.Tensor]]:
        """Each image's tokens, and the inputs. Token types cover just those tokens."""
        with self._lock:
            pictures, tokenizer = list(map(_decode, images)), self._processor.tokenizer
            text = tokenizer.eos_token + f"{self._mark}{tokenizer.eos_token}" * len(images)
            try:
                inputs = self._processor(
                    text=[text], images=[pictures], add_special_tokens=False, return_tensors="pt"
                )
            except Exception as error:
                raise InputError(f"The processor refuses an image: {explain(error)}") from error
        ids = inputs.pop("input_ids")
        inputs.pop("attention_mask", None)
        before, *runs, after = _split(ids[0].tolist(), tokenizer.eos_token_id)
        by_token = {name for name in inputs if inputs[name].shape[:2] == ids.shape}
        if before or after or len(runs) != len(images) or not by_token <= {*TOKEN_TYPES}:
            raise InputError(
                f"{type(self._processor).__name__} does more than put tokens in the place of "
                "each image, so this model cannot be given images here. Serve it with vLLM."
            )
        types = {name: inputs[name][ids != tokenizer.eos_token_id] for name in by_token}
        return runs, {**inputs, **types}

    @property
    def _mark(self) -> str:
        """What the chat template writes for an image."""
        return str(self._processor.image_token)

    @functools.cached_property
    def _processor(self) -> Any:
        # Not at the start: text needs no processor, and many processors need torchvision.
        processor = self._source
        if isinstance(processor, str):
            try:
                processor = transformers.AutoProcessor.from_pretrained(
                    processor, trust_remote_code=False
                )
            except Exception as error:
                reason = " ".join(explain(error).split())
                raise InputError(f"Cannot load the processor of {processor}: {reason}") from error
        if not getattr(processor, "image_token", None):
            raise InputError(f"{type(processor).__name__} is not a processor with an image token.")
        return processor


def _decode(data: bytes) -> PIL.Image.Image:
    try:
        picture = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
        if picture.width * picture.height <= MAX_PIXELS:
            return load_image(picture)
    except PIL.Image.DecompressionBombError:
        pass
    except Exception:  # each of Pillow's readers raises types of its own
        raise InputError("An image is not a whole PNG, JPEG, WebP or GIF file.") from None
    raise InputError(f"An image has more than {MAX_PIXELS:,} pixels. Scale it down.")


def _split(ids: Sequence[int], separator: int) -> list[list[int]]:
    pieces: list[list[int]] = [[]]
    for id in ids:
        if id == separator:
            pieces.append([])
        else:
            pieces[-1].append(id)
    return pieces


def _find(runs: list[list[int]], ids: list[int]) -> Iterator[int]:
    """The position of every token of the runs, which come in order."""
    end = 0
    for run in runs:
        starts = (i for i in range(end, len(ids)) if ids[i] == run[0])
        start = next((i for i in starts if ids[i : i + len(run)] == run), None)
        if start is None:
            raise InputError(
                "The processor makes other tokens of an image than the sequence has. "
                "Use the processor settings that it was sampled with."
            )
        yield from range(start, end := start + len(run))
