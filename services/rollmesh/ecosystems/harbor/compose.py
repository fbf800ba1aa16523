"""A docker-compose.yaml as a sandbox with sidecars, all of which share one loopback."""

import graphlib
import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollmesh.core.errors import InputError
from rollmesh.ecosystems.harbor import compose_file, plan
from rollmesh.ecosystems.harbor.compose_file import NAME
from rollmesh.ecosystems.harbor.config import MAIN, unknown_keys
from rollmesh.ecosystems.harbor.files import Folder
from rollmesh.ecosystems.harbor.options import Options
from rollmesh.ecosystems.harbor.variables import Variables, literal, quote

# They change nothing that a program in a container can tell, or ask for what it has anyway.
_INERT = {"version", "name", "labels", "logging", "init", "pull_policy"}
_INERT |= {"stop_signal", "stop_grace_period", "tty", "stdin_open", "driver"}
_SUPPLIED_IMAGE = "harbor-main-image"
_LOGS = "/logs/"


@dataclass
class Container:
    service: plan.Service
    image: str
    dockerfile: Path | None
    spec: dict[str, Any]


class Compose:
    def __init__(
        self,
        folder: Folder,
        within: str,
        supplied: Mapping[str, str],
        variables: Variables,
        options: Options,
    ) -> None:
        """`supplied` has templates for the task's own variables."""
        self._folder, self._variables, self._options = folder, variables, options
        self._context = folder / within
        self._file = compose_file.parse(folder.text(f"{within}/{NAME}"))
        self._known = dict(supplied) | _harbors_variables(self._context)
        if (self._context / ".env").exists():
            self._known = self._env_file(".env") | self._known
        self._check()
        self._check_mounts()
        self.containers = {name: self._read(name, it) for name, it in self._file.services.items()}
        self._check_order()

    @property
    def hostnames(self) -> list[str]:
        """Besides the sidecars' own."""
        names = {MAIN}
        for service in self._file.services.values():
            aliases = (alias for each in service.networks.values() for alias in each.aliases)
            names.update(map(self._text, [service.hostname, service.container_name, *aliases]))
            names.update(self._text(link).rpartition(":")[2] for link in service.links)
        return sorted(names - {""} - (self.containers.keys() - {MAIN}))

    @property
    def is_offline(self) -> bool:
        return any(self._text(it.network_mode) == "none" for it in self._file.services.values())

    def _check(self) -> None:
        file, services = self._file, self._file.services
        tables = [file, *services.values(), *file.networks.values(), *file.volumes.values()]
        for service in services.values():
            tables += [*service.depends_on.values(), *service.networks.values()]
        for key in (key for table in tables for key in unknown_keys(table)):
            if key not in _INERT and not key.startswith("x-"):
                self._refuse(key, "sandboxes have no such setting")
        modes = {self._text(each.network_mode) for each in services.values()}
        shared = {"", "bridge", *(f"service:{name}" for name in services)}
        if modes - shared - ({"none"} if services.keys() <= {MAIN} else set()):
            self._refuse("network_mode", "the services share one network")
        members = [MAIN, *services]
        joined = {
            frozenset(getattr(services.get(n), "networks", ()) or ["default"]) for n in members
        }
        if any(not one & other for one in joined for other in joined):
            self._refuse("networks", "the services share one network, so none can be kept apart")
        if any(each.restart != "no" for each in services.values()):
            self._refuse("restart", "a service that ends is not started again")
        ports = Counter(port for each in services.values() for port in each.listens_on)
        for port in (port for port, count in ports.items() if count > 1):
            self._refuse("expose", f"the services share one loopback, and two want port {port}")

    def _check_mounts(self) -> None:
        """Each service gets a copy, so nothing that one writes reaches another."""
        users, written = defaultdict[str, set[str]](set), set[str]()
        for name, service in self._file.services.items():
            for mount in (each for each in service.volumes if each.source):
                users[source := posixpath.normpath(self._text(mount.source))].add(name)
                if not mount.read_only:
                    written.add(source)
                elif name == MAIN:
                    self._refuse("read_only", f"the agent could change its copy of {source}")
        for source in (each for each in sorted(written) if len(users[each]) > 1):
            self._refuse("volumes", f"services cannot share the volume {source!r}")

    def _check_order(self) -> None:
        needs = {name: each.service.after for name, each in self.containers.items()}
        for name in {name for each in needs.values() for name in each} - {MAIN, *needs}:
            raise InputError(f"{NAME} depends on {name!r}, which is not one of its services.")
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            raise InputError(
                f"{NAME} has services that wait for each other: {error.args[1]}"
            ) from None

    def _read(self, name: str, given: compose_file.Service) -> Container:
        env = {key: it for file in given.env_file for key, it in self._env_file(file).items()}
        for key, value in given.environment.items():
            env[key] = self._template(f"${{{key}}}" if value is None else value)
        service = plan.Service(
            entrypoint=self._argv(given.entrypoint),
            command=self._argv(given.command),
            user=self._text(given.user),
            env=env,
            health=self._health(given.healthcheck),
            after={other: each.condition for other, each in given.depends_on.items()},
            files=self._files(name, given.volumes),
        )
        limits = given.deploy.resources.limits
        memory = self._text(given.mem_limit or limits.memory)
        spec = {
            "workdir": self._text(given.working_dir),
            "cpus": self._text(given.cpus or limits.cpus),
            "memory_mb": memory and compose_file.megabytes(memory),
        }
        image = self._text(given.image).removesuffix(_SUPPLIED_IMAGE)
        spec = {key: value for key, value in spec.items() if value}
        dockerfile = self._dockerfile(given.build) if given.build else None
        return Container(service, image, dockerfile, spec)

    def _dockerfile(self, build: compose_file.Build) -> Path:
        context = (self._folder / (self._context / self._text(build.context))).resolve()
        dockerfile = self._folder / (context / self._text(build.dockerfile))
        if dockerfile.parent.resolve() != context:
            raise InputError(f"{NAME}: build.dockerfile must lie at the top of its context.")
        return dockerfile

    def _files(self, service: str, mounts: list[compose_file.Mount]) -> dict[str, str]:
        """What a folder of the task's would show. A volume of one service's own needs nothing."""
        files = {}
        for mount in mounts:
            source, target = self._text(mount.source), self._text(mount.target)
            if source.startswith(_LOGS) and source == target and service == MAIN:
                continue
            if mount.type != "bind" and not source.startswith((".", "/", "~")):
                continue
            path = (self._context / source).resolve()
            if source.startswith("~") or not path.is_relative_to(self._folder.path):
                self._refuse("volumes", f"{source} is not among the task's files")
            elif service == MAIN and self._gives_away(path):
                self._refuse("volumes", f"{source} would show the agent the tests or the solution")
            elif path.exists():
                files[target] = self._folder.name_of(path)
            else:
                self._refuse("volumes", f"{source} does not exist, and no folder is shared")
        return files

    def _gives_away(self, path: Path) -> bool:
        top = path.relative_to(self._folder.path).parts[:1]
        is_the_agents = self._context.name == "environment"
        return is_the_agents and top in ((), ("tests",), ("solution",), ("steps",))

    def _health(self, given: compose_file.Health) -> dict[str, Any]:
        test = ["CMD-SHELL", given.test] if isinstance(given.test, str) else given.test or []
        health = {
            "Test": ["NONE"] if given.disable else [self._template(word) for word in test],
            "Interval": compose_file.nanoseconds(self._text(given.interval)),
            "Timeout": compose_file.nanoseconds(self._text(given.timeout)),
            "StartPeriod": compose_file.nanoseconds(self._text(given.start_period)),
            "Retries": given.retries,
        }
        return {key: value for key, value in health.items() if value}

    def _argv(self, given: str | list[str] | None) -> list[str] | None:
        if isinstance(given, str):
            return compose_file.words(self._template(given))
        return None if given is None else [self._template(word) for word in given]

    def _env_file(self, name: str) -> dict[str, str]:
        path, templates = self._context / name, dict[str, str]()
        for key, value in compose_file.env_file(self._folder.text(path), name).items():
            templates[key] = self._variables.compose(value, templates | self._known, name)
        return templates

    def _template(self, text: str) -> str:
        return self._variables.compose(text, self._known, NAME)

    def _text(self, text: str) -> str:
        return literal(self._template(text), f"In {NAME}, {text!r:.80}")

    def _refuse(self, key: str, why: str) -> None:
        self._options.refuse(f"compose.{key}", why)


def _harbors_variables(context: Path) -> dict[str, str]:
    """Older tasks spell out the service `main` with these."""
    known = {"CONTEXT_DIR": quote(str(context)), "TEST_DIR": "/tests"}
    known |= dict.fromkeys(("MAIN_IMAGE_NAME", "PREBUILT_IMAGE_NAME"), _SUPPLIED_IMAGE)
    for name in ("VERIFIER_LOGS", "AGENT_LOGS", "ARTIFACTS"):
        path = _LOGS + name.removesuffix("_LOGS").lower()
        known |= {f"HOST_{name}_PATH": path, f"ENV_{name}_PATH": path}
    return known
