"""`rollmesh list`."""

import inspect
from importlib.metadata import EntryPoint

from rollmesh.core import plugins
from rollmesh.core.errors import explain

_PACKAGES = {
    "git+URL": "A taskset that is not installed, from its repository.",
    "pip:REQUIREMENT": "A taskset that is not installed, from a package index.",
    "verifiers:PACKAGE": "A package written for verifiers 0.4, unmodified.",
}


def print_catalog() -> None:
    for kind, group in plugins.GROUPS.items():
        print(f"{group.removeprefix('rollmesh.')}:")
        for name, point in sorted(plugins.installed(kind).items()):
            print(f"  {name:<23} {_headline(point)}")
        for form, headline in _PACKAGES.items() if kind == "taskset" else ():
            print(f"  {form:<23} {headline}")


def _headline(point: EntryPoint) -> str:
    try:
        plugin = point.load()
    except Exception as error:
        return f"(does not load: {explain(error)})"
    return (
        (plugin.__doc__ or inspect.getdoc(inspect.getmodule(plugin)) or "").strip().split("\n")[0]
    )
