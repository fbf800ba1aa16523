"""The user and password in a URL, which are used but never stored or shown."""

import os
import re
from urllib.parse import unquote

from rollmesh.core.errors import InputError

_LOGIN = re.compile(r"(?<=://)([^/\s]*)@")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def without_secrets(text: str) -> str:
    """Each URL keeps its login only if that tells nothing: `git@`, or `NAME:${VARIABLE}@`."""

    def keep(login: re.Match[str]) -> str:
        is_ssh_user = text[: login.start()].endswith("ssh://") and ":" not in login[1]
        return login[0] if is_ssh_user or _VARIABLE.fullmatch(login[1].split(":", 1)[-1]) else ""

    return _LOGIN.sub(keep, text)


def split_login(text: str) -> tuple[str, tuple[str, str] | None]:
    """The text without its URL's user and password, and those two with variables filled in."""
    found = _LOGIN.search(text)
    if not found or (text[: found.start()].endswith("ssh://") and ":" not in found[1]):
        return text, None
    user, _, password = found[1].partition(":")
    return text[: found.start()] + text[found.end() :], (_filled(user), _filled(password))


def _filled(text: str) -> str:
    if not (variable := _VARIABLE.fullmatch(text)):
        return unquote(text)
    if variable[1] not in os.environ:
        raise InputError(f"A URL names the variable {variable[1]}. Set it where the services run.")
    return os.environ[variable[1]]
