"""What stands for rollmesh in a package's environment: a wheel with no code.

The code is a link to the service's own, so the two never differ, and a package that depends on
rollmesh gets none from an index. The wheel needs only what a worker does, so that few of a
package's own needs can conflict with it.
"""

import functools
import importlib.metadata
import re
import zipfile
from pathlib import Path

from rollmesh.core import plugins
from rollmesh.core.packages import VERIFIERS

CODE = Path(__file__).resolve().parent.parent
_A_WORKER_NEEDS = {"docker", "grpcio", "protobuf", "pydantic", "uvloop"}
_NAME = re.compile(r"[\w.-]+")


def our_requirement(name: str) -> str:
    """With the versions that rollmesh asks for."""
    return next(each for each in _requirements() if _NAME.findall(each)[0] == name)


@functools.cache
def files() -> dict[str, str]:
    ours = importlib.metadata.metadata("rollmesh")
    needs = [
        *map(our_requirement, sorted(_A_WORKER_NEEDS)),
        *(each for each in _requirements() if "extra ==" in each),
    ]
    metadata = ["Metadata-Version: 2.1", "Name: rollmesh", f"Version: {ours['Version']}"]
    metadata += [f"Provides-Extra: {each}" for each in ours.get_all("Provides-Extra", [])]
    metadata += [f"Requires-Dist: {each}" for each in needs]
    plays = sorted(f"{each.name} = {each.value}" for each in plugins.installed("play").values())
    points = [f"[{plugins.GROUPS['play']}]", *(each for each in plays if "= rollmesh." in each)]
    points += [f"[{plugins.GROUPS['taskset']}]"]
    points += [f"{VERIFIERS} = rollmesh.ecosystems.verifiers.tasks:verifiers"]
    texts = {
        "METADATA": metadata,
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": points,
    }
    folder = f"rollmesh-{ours['Version']}.dist-info"
    texts["RECORD"] = [f"{folder}/{name},," for name in (*texts, "RECORD")]
    return {f"{folder}/{name}": "\n".join(lines) + "\n" for name, lines in texts.items()}


def requirement(folder: Path) -> str:
    """Writes the wheel there."""
    path = folder / f"rollmesh-{importlib.metadata.version('rollmesh')}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files().items():
            wheel.writestr(name, text)
    return f"rollmesh @ {path.as_uri()}"


def _requirements() -> list[str]:
    return importlib.metadata.requires("rollmesh") or []
