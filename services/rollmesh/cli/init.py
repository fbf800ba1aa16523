"""`rollmesh init`: a copy of the starter package, under the user's name for it."""

import importlib.util
import keyword
import re
import shlex
from pathlib import Path

from rollmesh.core import plugins
from rollmesh.core.errors import InputError

_STARTER = Path(__file__).with_name("starter")
_FILES = ("pyproject.toml.in", "README.md.in", "my_taskset.py", "test_my_taskset.py")


def init(folder: Path) -> None:
    id = re.sub(r"[-_. ]+", "-", folder.resolve().name).lower()
    module = id.replace("-", "_")
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,62}[a-z0-9])?", id) or keyword.iskeyword(module):
        raise InputError(
            f"{id!r:.80} cannot name a package. Use letters, digits and dashes, as in word-games."
        )
    if id in plugins.installed("taskset") or importlib.util.find_spec(module):
        raise InputError(f"An installed taskset or module is named {id!r}. Choose another name.")

    def renamed(text: str) -> str:
        return re.sub("my([-_])taskset", lambda old: id if old[1] == "-" else module, text)

    targets = {folder / renamed(name).removesuffix(".in"): _STARTER / name for name in _FILES}
    try:
        if taken := [path for path in targets if path.is_symlink() or path.exists()]:
            raise InputError(f"{taken[0]} exists. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for target, source in targets.items():
            target.write_text(renamed(source.read_text()))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    print(f"Wrote {', '.join(path.name for path in targets)}. Next:\n")
    print(f"  cd {shlex.quote(str(folder))}\n  rollmesh validate {module}.py\n  python -m unittest")
