"""The host's variables, which a task gets only if the user names them.

Tasks are stored with the run, so they hold templates, as `string.Template` reads them, in which
only allowed variables are left to fill in.
"""

import os
import re
import string
from collections.abc import Collection, Mapping
from typing import NoReturn

from rollmesh.core.errors import InputError

_WHOLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_EMBEDDED = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_INNER = r"(?:[^{}]|\{[^{}]*\})*"
_COMPOSE = re.compile(
    rf"\$(?:\$|([A-Za-z_]\w*)|\{{([A-Za-z_]\w*)(?:(:?)([-?+])({_INNER}))?\}}|(\{{))?"
)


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

    def __init__(self, allowed: Collection[str]) -> None:
        self.used: set[str] = set()
        self._allowed = allowed

    def table(self, env: Mapping[str, str], where: str) -> dict[str, str]:
        """Harbor fills in only a value that is one `${NAME}` or `${NAME:-default}`."""
        templates = {}
        for key, value in env.items():
            if not (match := _WHOLE.fullmatch(value)):
                templates[key] = quote(value)
            elif reference := self._host(match[1]):
                templates[key] = reference
            else:
                templates[key] = quote(self._default(match, where))
        return templates

    def header(self, value: str, where: str) -> str:
        """In the syntax of McpServer, which has no escape."""
        text = _EMBEDDED.sub(lambda m: self._host(m[1]) or self._default(m, where), value)
        for match in (each for each in _EMBEDDED.finditer(text) if not self._host(each[1])):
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
            value = known[name] if name in known else self._host(name)
            is_set = value is not None and not (colon and not fill(value))
            if operator == "+":
                return self.compose(word, known, where) if is_set else ""
            if is_set:
                return value or ""
            if operator == "-":
                return self.compose(word, known, where)
            return self._refuse(name, where)

        return _COMPOSE.sub(replace, text)

    def _host(self, name: str) -> str | None:
        if not (name in self._allowed and name in os.environ and name.isidentifier()):
            return None
        self.used.add(name)
        return f"${{{name}}}"

    def _default(self, match: re.Match[str], where: str) -> str:
        return self._refuse(match[1], where) if match[2] is None else match[2]

    def _refuse(self, name: str, where: str) -> NoReturn:
        if name in self._allowed:
            raise InputError(f"{where} needs {name}. Set it where the taskset service runs.")
        raise InputError(
            f"{where} asks for the host's variable {name}. To allow that, add it to taskset.env."
        )
