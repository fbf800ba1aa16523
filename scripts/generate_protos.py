"""Generate each language's stubs from the protos or, with --check, fail if any are out of date."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"
EVERY = sorted(str(path.relative_to(PROTOS)) for path in PROTOS.glob("rollmesh/v1/*.proto"))
FOR_TRAINERS = [
    f"rollmesh/v1/{name}.proto"
    for name in ("coordinator", "event", "policy", "run", "task", "trace")
]


def protoc(*arguments: str) -> None:
    argv = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}", *arguments]
    subprocess.run(argv, check=True)


def python(out: Path) -> None:
    services = [name for name in EVERY if "\nservice " in (PROTOS / name).read_text()]
    protoc(f"--python_out={out}", f"--pyi_out={out}", *EVERY)
    protoc(f"--grpc_python_out={out}", *services)


def go(out: Path) -> None:
    options = ",".join(["module=rollmesh", *(f"M{name}=rollmesh/pb" for name in FOR_TRAINERS)])
    for generator in ("go", "go-grpc"):
        plugin = ROOT / f".venv-go/usr/bin/protoc-gen-{generator}"
        protoc(f"--plugin={plugin}", f"--{generator}_out={options}:{out}", *FOR_TRAINERS)


def typescript(out: Path) -> None:
    plugin = ROOT / "clients/typescript/node_modules/.bin/protoc-gen-es"
    protoc(f"--plugin={plugin}", f"--es_out=target=ts,import_extension=js:{out}", *FOR_TRAINERS)


@dataclass(frozen=True)
class Stubs:
    generate: Callable[[Path], None]
    folder: Path
    pattern: str

    def read(self, folder: Path) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in folder.glob(self.pattern)}

    def outdated(self) -> set[str]:
        with tempfile.TemporaryDirectory() as scratch:
            self.generate(Path(scratch))
            differences = self.read(Path(scratch)).items() ^ self.read(self.folder).items()
        return {name for name, _ in differences}


LANGUAGES = {
    "python": Stubs(python, ROOT / "services", "rollmesh/v1/*_pb2*"),
    "go": Stubs(go, ROOT / "clients/go", "pb/*.pb.go"),
    "typescript": Stubs(typescript, ROOT / "clients/typescript/src", "rollmesh/v1/*_pb.ts"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="+", choices=LANGUAGES)
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    chosen = [LANGUAGES[name] for name in arguments.languages]
    if not arguments.check:
        for stubs in chosen:
            stubs.generate(stubs.folder)
    elif names := sorted(name for stubs in chosen for name in stubs.outdated()):
        sys.exit(f"Generated code is out of date ({', '.join(names)}). Run `make protos`.")


if __name__ == "__main__":
    main()
