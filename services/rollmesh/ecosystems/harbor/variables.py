"""The host's variables, which a task gets only if the user names them.

Tasks are stored with the run, so they hold templates, as `string.Template` reads them, in which
only allowed variables are left to fill in.
"""

import functools
import logging
import os
import re
import string
from collections.abc import Collection, Mapping
from typing import NoReturn

from rollmesh.core.errors import InputError
from rollmesh.core.keys import KEY_VARIABLES

logger = logging.getLogger(__name__)

_ALLOWANCE = re.compile(r"([A-Za-z_]\w*)(?::([A-Za-z_]\w*))?", re.ASCII)
_WHOLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_EMBEDDED = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_INNER = r"(?:[^{}]|\{[^{}]*\})*"
_COMPOSE = re.compile(
    rf"\$(?:\$|([A-Za-z_]\w*)|\{{([A-Za-z_]\w*)(?:(:?)([-?+])({_INNER}))?\}}|(\{{))?"
)


def sources_of(allowed: Collection[str]) -> dict[str, str]:
    """The host's name for each name of a task's, from entries that are NAME or NAME:HOSTS_NAME."""
    sources = {}
    for entry in allowed:
        if not (match := _ALLOWANCE.fullmatch(entry)):  # not shown, since it may hold a value
            raise InputError(
                "taskset.forward_env takes NAME or NAME:NAME_ON_THE_HOST, and never a value."
            )
        sources[match[1]] = match[2] or match[1]
    return sources


def quote(text: str) -> str:
    return text.replace("$", "$$")


def fill(template: str) -> str:
    try:
        return string.Template(template).substitute(os.environ)
    except KeyError as error:
        raise InputError(f"Set {error.args[0]} where the taskset service runs.") from None


def fill_all(templates: Mapping[str, str]) -> dict[str, str]:
    return {name: fill(template) for name, template in templates.items()}


def literal(template: str, where: str) -> str:
    """For what has to be stored as it is."""
    if names := string.Template(template).get_identifiers():
        raise InputError(f"{where} cannot take the host's {names[0]}, since it would be stored.")
    return fill(template)


class Variables:
    """Makes the templates of one task."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.used: set[str] = set()
        self._sources = sources

    def table(self, env: Mapping[str, str], where: str) -> dict[str, str]:
        """Harbor fills in only a value that is one `${NAME}` or `${NAME:-default}`."""
        templates = {}
        for key, value in env.items():
            if not (match := _WHOLE.fullmatch(value)):
                templates[key] = quote(value)
            elif reference := self._host(match[1], where):
                templates[key] = reference
            else:
                templates[key] = quote(self._default(match, where))
        return templates

    def note(self, env: Mapping[str, str]) -> None:
        """Counts those of a table that is filled in later, if at all, as used."""
        names = (match[1] for value in env.values() if (match := _WHOLE.fullmatch(value)))
        self.used.update(self._sources[name] for name in names if name in self._sources)

    def header(self, value: str, where: str) -> str:
        """In the syntax of McpServer, which has no escape."""
        text = _EMBEDDED.sub(lambda m: self._host(m[1], where) or self._default(m, where), value)
        for match in (each for each in _EMBEDDED.finditer(text) if each[1] not in self.used):
            self._refuse(match[1], where)  # the defaults have spelled out another
        return text

    def compose(self, text: str, known: Mapping[str, str], where: str) -> str:
        """As Compose does. `known` has the templates of the variables that are not the host's."""

        def replace(match: re.Match[str]) -> str:
            bare, braced, colon, operator, word, stray = match.groups()
            if stray:
                raise InputError(f"{where} has a `${{` that cannot be read: {text!r:.80}")
            if not (name := bare or braced):
                return "$$"
            value = known[name] if name in known else self._host(name, where)
            is_set = value is not None and not (colon and not fill(value))
            if operator == "+":
                return self.compose(word, known, where) if is_set else ""
            if is_set:
                return value or ""
            if operator == "-":
                if value is None:
                    _warn_of_default(name)
                return self.compose(word, known, where)
            return self._refuse(name, where)

        return _COMPOSE.sub(replace, text)

    def _host(self, name: str, where: str) -> str | None:
        """One that is allowed must be set. A judge with an empty key would give every episode 0."""
        if not (source := self._sources.get(name)):
            return None
        if source in KEY_VARIABLES and source not in os.environ:
            raise InputError(
                f"{where} needs {name}, but only the coordinator is given {source}. Put a key for "
                f"the task in another variable, and name that: taskset.forward_env={name}:TASK_KEY."
            )
        if source not in os.environ:
            raise InputError(f"{where} needs {source}. Set it where the taskset service runs.")
        self.used.add(source)
        return f"${{{source}}}"

    def _default(self, match: re.Match[str], where: str) -> str:
        if match[2] is None:
            self._refuse(match[1], where)
        _warn_of_default(match[1])
        return match[2]

    def _refuse(self, name: str, where: str) -> NoReturn:
        raise InputError(
            f"{where} asks for the host's variable {name}. "
            "To allow that, add it to taskset.forward_env."
        )


@functools.cache
def _warn_of_default(name: str) -> None:
    logger.warning("A task gets its default for %s, which is not in taskset.forward_env.", name)
