"""One row for each sample, as a trainer would get it."""

from collections.abc import Iterator

from rollmesh import v1 as pb
from rollmesh.cli.export.files import ImageFolder
from rollmesh.cli.export.rows import Row, fields
from rollmesh.cli.stored import StoredRun
from rollmesh.coordinator.store.reader import Reader
from rollmesh_client import Sample

_NAMES = {"group_id": "group", "episode_id": "episode", "trace_id": "trace"}


def sample_rows(stored: StoredRun, images: ImageFolder | None) -> Iterator[Row]:
    for group, sample in stored.samples():
        own = {_NAMES.get(name, name): v for name, v in fields(sample).items() if name != "more"}
        arrays = Sample.from_proto(sample)
        experts = arrays.routed_experts
        yield {
            "run": stored.run.id,
            **own,
            "images": [_image(image, stored.reader, images) for image in sample.images],
            "routed_experts": None
            if experts is None
            else {"dtype": experts.dtype.name, "shape": experts.shape, "data": experts.tobytes()},
            "policy_versions": arrays.policy_versions,
            "temperatures": arrays.temperatures,
            "mix_name": group.mix_name,
            "no_variance": group.no_variance,
            "incomplete": group.incomplete,
        }


def _image(image: pb.SampleImage, reader: Reader, folder: ImageFolder | None) -> Row:
    data = None if image.url else reader.read_blob(image.blob.sha256)
    return {
        "start": image.start,
        "end": image.end,
        "media_type": image.media_type or None,
        "sha256": image.blob.sha256 or None,
        "url": image.url or None,
        "path": folder.save(data, image.media_type) if folder and data else None,
        "data": None if folder else data,
    }
