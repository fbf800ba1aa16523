"""Packs the guest with the Python that runs this file: `python -I -S kit.py FOLDER`.

A kit holds the interpreter, its loader and libraries, and just the modules that the guest imports.
So it runs in any image, even one with no C library, and shows a sandbox nothing of the host's.
"""

import importlib
import os
import sys

MOUNT = "/.rollmesh"
_PYTHON = [f"{MOUNT}/loader", "--library-path", f"{MOUNT}/lib", f"{MOUNT}/guest"]
COMMAND = [*_PYTHON, "-I", "-X", "utf8", f"{MOUNT}/start.py"]
HANDOVER = [*_PYTHON, "-I", "-X", "utf8", f"{MOUNT}/handover.py"]
LAST_FILE = "whole"  # it is written last, and sorts last

_GUEST_MODULES = ("main", "archives", "dial", "handover", "ports", "transfers")
_MODULES = (*(f"guest.{name}" for name in _GUEST_MODULES), "encodings.ascii")
_START = "import sys\nfrom guest.main import Guest\n\nGuest().serve(*map(float, sys.argv[1:]))\n"


def build(folder: str) -> None:
    sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    for name in _MODULES:
        importlib.import_module(name)
    needed = list(sys.modules)

    # Only now, so that they stay out of the kit.
    import marshal
    import shutil
    import subprocess
    from importlib import machinery, util
    from pathlib import Path

    os.umask(0o022)
    kit = Path(folder)
    (kit / "lib").mkdir(parents=True)
    binaries = {Path(sys.executable): kit / "guest"}
    for name in needed:  # by name, since a module may have put another in its own place
        folders = getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", None)
        if not (spec := machinery.PathFinder.find_spec(name, folders)):
            continue
        if isinstance(spec.loader, machinery.ExtensionFileLoader):
            binaries[Path(spec.loader.path)] = kit / "lib" / Path(spec.loader.path).name
        elif isinstance(spec.loader, machinery.SourceFileLoader):
            is_package = spec.submodule_search_locations is not None
            compiled = kit / "lib" / f"{spec.name.replace('.', '/')}{'/__init__' * is_package}.pyc"
            compiled.parent.mkdir(parents=True, exist_ok=True)
            code = marshal.dumps(spec.loader.get_code(spec.name))
            compiled.write_bytes(util.MAGIC_NUMBER + bytes(12) + code)

    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    for line in linked.splitlines():
        name, _, path = line.strip().rpartition(" (0x")[0].rpartition(" => ")
        if Path(path).name.startswith("ld-"):
            binaries[Path(path)] = kit / "loader"
        elif path.startswith("/"):
            binaries[Path(path)] = kit / "lib" / Path(name or path).name
    for source, target in binaries.items():
        shutil.copyfile(source, target)
        target.chmod(0o755)
    (kit / "handover.py").write_text("from guest.handover import main\n\nmain()\n")
    (kit / "guest._pth").write_text("lib\n")  # all of sys.path
    (kit / "start.py").write_text(_START)
    (kit / LAST_FILE).touch()


if __name__ == "__main__":
    build(sys.argv[1])
