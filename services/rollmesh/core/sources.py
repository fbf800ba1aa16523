"""Loading users' files as modules, and telling one version of their code from another.

A service outlives edits, and serves many projects, each of which may have its own `utils.py`.
So a file and the modules beside it that it imports are one *project*, which is hashed whole,
and only one project's modules are importable at a time.
"""

import ast
import hashlib
import importlib.machinery
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from rollmesh.core.errors import InputError

_HASH = "__rollmesh_hash__"


@dataclass
class _Project:
    folder: str
    helpers: set[str]
    """The top-level names that it imports from its folder."""
    parked: dict[str, ModuleType] = field(default_factory=dict)


_projects: dict[str, _Project] = {}  # by the name of the file's module
_active = _Project("", set())
_lock = threading.RLock()  # or a second thread would get a module that is still running


def load_file(path: Path) -> ModuleType:
    if "\0" in str(path):
        raise InputError(f"{str(path)!r:.200} is not a path: it holds a NUL.")
    with _lock:
        try:
            source = path.read_bytes()
            folder = path.resolve().parent
            helpers = _find_helpers(source, folder, {})
            digest = _digest(source, *(text for name in sorted(helpers) for text in helpers[name]))
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        # Two folders may hold the same code, and different data beside it.
        name = f"rollmesh_file_{_digest(digest.encode(), bytes(path.resolve()))}"
        _projects.setdefault(name, _Project(str(folder), set(helpers)))
        activate(name)
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            vars(module).update({"__file__": str(path), _HASH: digest})
            try:
                exec(compile(source, path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


def activate(module_name: str) -> None:
    """Call before running a loaded file's code, which may import its helpers only then."""
    global _active
    project = _projects.get(module_name, _active)
    if project is _active:
        return
    with _lock:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in _active.helpers]
        _active.parked = {name: sys.modules.pop(name) for name in names}
        if _active.folder:
            del sys.path[-1 - sys.path[::-1].index(_active.folder)]
        sys.path.append(project.folder)
        sys.modules.update(project.parked)
        importlib.invalidate_caches()
        _active = project


def source_hash(module_name: str) -> str:
    """Kept on the module, so that it goes on describing the code that this process loaded."""
    module = sys.modules[module_name]
    if _HASH not in vars(module):
        file = getattr(module, "__file__", None)
        setattr(module, _HASH, _digest(Path(file).read_bytes() if file else b""))
    return str(getattr(module, _HASH))


def _find_helpers(
    source: bytes, folder: Path, found: dict[str, list[bytes]]
) -> dict[str, list[bytes]]:
    """The source of each, by name. A package counts whole."""
    for name in _imported_names(source):
        if name not in found and (files := _files_of(name, folder)):
            found[name] = [file.read_bytes() for file in files]
            for text in found[name]:
                _find_helpers(text, folder, found)
    return found


def _imported_names(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # running it gives the better message
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _files_of(name: str, folder: Path) -> list[Path]:
    module, package = folder / f"{name}.py", folder / name
    if not (module.is_file() or package.is_dir()):
        return []
    elsewhere = [entry for entry in sys.path if entry not in (_active.folder, str(folder))]
    installed = importlib.machinery.PathFinder.find_spec(name, elsewhere)
    if name in (*sys.builtin_module_names, "rollmesh") or (installed and installed.origin):
        return []  # that one is imported instead
    return [module] if module.is_file() else sorted(package.rglob("*.py"))


def _digest(*texts: bytes) -> str:
    return hashlib.sha256(b"\0".join(texts)).hexdigest()[:16]
