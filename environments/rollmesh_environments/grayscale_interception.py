"""Naming a colour, with every image turned to gray on its way to the model."""

import base64
import io
import re
from collections.abc import Iterator
from typing import Any

import rollmesh as rm
from rollmesh.core.errors import require


class Swatch(rm.Task):
    @rm.intercept
    def to_gray(self, request: rm.Request) -> None:
        for message in request.new:
            for image in (each for each in message.images if each.data):
                picture = require("PIL.Image", "images").open(io.BytesIO(image.data))
                image.data = png(picture.convert("L"))
                image.media_type = "image/png"

    @rm.reward
    def saw_gray(self, trace: rm.Trace) -> bool:
        return bool(re.search(r"\bgr[ae]y\b", trace.last_reply, re.IGNORECASE))


def png(picture: Any) -> bytes:
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@rm.taskset
def grayscale_interception() -> Iterator[Swatch]:
    """Rewrites an input image. Needs the `images` extra, and a message engine."""
    for colour in ("red", "green", "magenta"):
        square = require("PIL.Image", "images").new("RGB", (64, 64), colour)
        data = base64.b64encode(png(square)).decode()
        content = [
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
            {"type": "text", "text": "What colour is this? Answer in one word."},
        ]
        yield Swatch(id=colour, prompt=[{"role": "user", "content": content}])
