"""Images in events, which the store keeps once each, under the hash of their bytes."""

import hashlib
from collections.abc import Callable, Iterable, Iterator

from rollmesh import v1 as pb


def blob_of(image: pb.Image) -> pb.BlobRef:
    return pb.BlobRef(sha256=hashlib.sha256(image.data).hexdigest(), size=len(image.data))


def images_in(messages: Iterable[pb.Message]) -> list[pb.Image]:
    return [image for message in messages for image in message.images]


def take_out_images(messages: Iterable[pb.Message]) -> dict[str, bytes]:
    """Leaves a reference in the place of each one's bytes, and returns those by their hashes."""
    taken = {}
    for image in images_in(messages):
        if not image.url:
            image.blob.CopyFrom(blob_of(image))
            taken[image.blob.sha256], image.data = image.data, b""
    return taken


def put_back_images(messages: Iterable[pb.Message], read: Callable[[str], bytes]) -> None:
    for image in images_in(messages):
        if image.HasField("blob"):
            image.data = read(image.blob.sha256)
            image.ClearField("blob")


def messages_in(event: pb.Event) -> Iterator[pb.Message]:
    match event.WhichOneof("kind"):
        case "node":
            yield event.node.message
        case "group_submitted":
            yield from event.group_submitted.task.prompt
            yield from event.group_submitted.task.follow_ups
        case "episode_ended" | "episode_rescored" as kind:
            for trace in getattr(event, kind).traces:
                yield from trace.unanswered
                yield from (m for each in trace.interventions for m in (each.before, each.after))
                yield from (message for call in trace.judge_calls for message in call.messages)
