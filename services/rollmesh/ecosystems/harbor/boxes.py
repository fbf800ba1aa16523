"""An environment's table and folder, as a sandbox and what is started in it."""

import posixpath
import re
from pathlib import Path
from typing import Any

from rollmesh.core.errors import InputError
from rollmesh.ecosystems.harbor import compose_file, config, plan
from rollmesh.ecosystems.harbor.compose import Compose, Container
from rollmesh.ecosystems.harbor.config import MAIN
from rollmesh.ecosystems.harbor.files import Folder
from rollmesh.ecosystems.harbor.options import Options
from rollmesh.ecosystems.harbor.variables import Variables

IDLE = ["sh", "-c", "sleep infinity"]
"""What Harbor gives the entry point of `main`."""
_WHERE_DOCKER_STARTS = "/"


def has_definition(folder: Folder, within: str) -> bool:
    return any((folder / within / name).is_file() for name in ("Dockerfile", compose_file.NAME))


def read_box(
    table: config.Environment,
    folder: Folder,
    within: str,
    variables: Variables,
    options: Options,
) -> plan.Box:
    """`within` is environment/, or the tests of a verifier that has an image of its own."""
    _check(table, options)
    env = variables.table(table.env, "environment.env")
    containers, hostnames, network = dict[str, Container](), [], table.network
    if (folder / within / compose_file.NAME).is_file():
        sizes = {"CPUS": f"{table.cpus or ''}", "MEMORY": f"{table.memory_mb or 0}M"}
        compose = Compose(folder, within, env | sizes, variables, options)
        containers, hostnames = compose.containers, compose.hostnames
        network = ["none"] if compose.is_offline else network
    main = containers.setdefault(MAIN, Container(plan.Service(), "", None, {}))
    main.service.env |= env
    main.service.command = IDLE if main.service.command is None else main.service.command
    if (
        within == "environment"
        and (folder / within).is_dir()
        and not has_definition(folder, within)
    ):
        main.service.files["."] = within
    for each in containers.values():
        folder.select(name for name in each.service.files.values() if (folder / name).is_dir())

    fields = _main_fields(main, table, folder, within, options)
    sidecars = {name: _sidecar(name, each) for name, each in containers.items() if name != MAIN}
    if sidecars:
        fields["sandbox"]["hostnames"], fields["sidecars"] = hostnames, sidecars
    fields["sandbox"] |= {"network": network, "setup_network": network}
    return plan.Box(
        task_fields=fields,
        services={name: each.service for name, each in containers.items()},
        network=network,
        health=table.healthcheck,
        storage_mb=0 if "storage_mb" in options.ignore else table.storage_mb or 0,
        needs_entrypoint="entrypoint" not in options.ignore,
    )


def _check(table: config.Environment, options: Options) -> None:
    if table.os.lower() != "linux":
        raise InputError(f"environment.os is {table.os!r}, but sandboxes run Linux.")
    if table.tpu:
        options.refuse("tpu", "no runtime has TPUs")
    if table.gpu_types:
        options.refuse("gpu_types", "a runtime gives whichever GPUs its machine has")
    if table.skills_dir:
        options.refuse("skills_dir", "agents take skills from the host, and not from the image")


def _main_fields(
    main: Container, table: config.Environment, folder: Folder, within: str, options: Options
) -> dict[str, Any]:
    usual = folder / f"{within}/Dockerfile"
    dockerfile = main.dockerfile or (usual if usual.is_file() else None)
    image = "" if main.dockerfile else main.image
    image = image or table.docker_image
    spec: dict[str, Any] = {"cpus": table.cpus, "memory_mb": table.memory_mb, "gpus": table.gpus}
    spec = {key: value for key, value in spec.items() if value} | main.spec
    spec |= {"workdir": table.workdir} if table.workdir else {}
    spec["fallback_workdir"] = _WHERE_DOCKER_STARTS
    if not (image or dockerfile or options.image):
        raise InputError(
            f"It has neither docker_image nor {within}/Dockerfile. Add one, or set taskset.image."
        )
    # A verifier's own Dockerfile brings the tests, so no other image could stand in for it.
    is_ignored = options.dockerfile == "ignore" and within == "environment"
    if dockerfile and not is_ignored and (options.dockerfile == "build" or not image):
        spec["build_seconds"] = table.build_timeout_sec
        return {"dockerfile": str(_existing(dockerfile)), "sandbox": spec}
    if dockerfile and not image and (workdir := _last_workdir(folder.text(dockerfile))):
        spec.setdefault("workdir", workdir)
    return {"image": image or options.image or None, "sandbox": spec}


def _sidecar(name: str, given: Container) -> dict[str, Any]:
    spec = given.spec | {"fallback_workdir": _WHERE_DOCKER_STARTS}
    spec |= {"user": given.service.user} if given.service.user else {}
    if given.dockerfile:
        return {"dockerfile": str(_existing(given.dockerfile)), "sandbox": spec}
    if not given.image:
        raise InputError(f"The service {name!r} needs an `image` or a `build` of its own.")
    return {"image": given.image, "sandbox": spec}


def _existing(dockerfile: Path) -> Path:
    if not dockerfile.is_file():
        raise InputError(f"{dockerfile} is missing.")
    return dockerfile


def _last_workdir(dockerfile: str) -> str:
    """Instructions count on it, even when the rest of the Dockerfile is left out."""
    workdir = ""
    for word, value in re.findall(r"(?im)^[ \t]*(FROM|WORKDIR)[ \t]++(.*\S)", dockerfile):
        is_from = word.upper() == "FROM"
        workdir = "" if is_from else posixpath.join("/", workdir, value.strip("\"'"))
    return "" if "$" in workdir else workdir and posixpath.normpath(workdir)
