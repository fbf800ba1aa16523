"""Generate `rollmesh.v1` from the protos or, with --check, fail if it is out of date."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("rollmesh/v1")


def generate(out: Path) -> None:
    protos = sorted((ROOT / "protos" / PACKAGE).glob("*.proto"))
    services = [proto for proto in protos if "\nservice " in proto.read_text()]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'protos'}"]
    subprocess.run([*protoc, f"--python_out={out}", f"--pyi_out={out}", *protos], check=True)
    subprocess.run([*protoc, f"--grpc_python_out={out}", *services], check=True)


def generated(root: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (root / PACKAGE).glob("*_pb2*")}


def main() -> None:
    if "--check" not in sys.argv:
        generate(ROOT / "services")
        return
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        differences = generated(Path(scratch)).items() ^ generated(ROOT / "services").items()
    if differences:
        names = ", ".join(sorted({name for name, _ in differences}))
        sys.exit(f"Generated code is out of date ({names}). Run `make protos`.")


if __name__ == "__main__":
    main()
