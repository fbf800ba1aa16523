"""The sandbox's users. Its files are read directly, since the C library here is not the image's."""

import errno
import os


class User:
    def __init__(self, uid: int, gid: int, groups: list[int], home: str) -> None:
        self.uid, self.gid, self.groups, self.home = uid, gid, groups, home

    def become(self) -> None:
        if os.getuid() == 0 and (self.uid, self.gid) != (0, os.getgid()):
            os.setgroups(self.groups)
            os.setgid(self.gid)
            os.setuid(self.uid)


def find(name_and_group: str) -> User:
    """As Docker reads it: a number needs no entry, and a group replaces all of the user's."""
    name, _, group = name_and_group.partition(":")
    nameless = ["", "", name, "0", "", "/root" if name == "0" else "/"]
    name, _, uid, gid, _, home = _entry("/etc/passwd", name, nameless)[:6]
    if group:
        gid, groups = _entry("/etc/group", group, ["", "", group])[2], []
    else:
        groups = [int(row[2]) for row in _rows("/etc/group", 4) if name in row[3].split(",")]
    return User(int(uid), int(gid), [int(gid), *(groups if name else ())], home)


def _entry(path: str, key: str, nameless: list[str]) -> list[str]:
    for row in _rows(path, len(nameless)):
        if key in (row[0], row[2]):
            return row
    if key.isdecimal():
        return nameless
    raise OSError(errno.ESRCH, f"Not in {path}", key)


def _rows(path: str, columns: int) -> list[list[str]]:
    if not os.path.isfile(path):
        return []
    with open(path, errors="surrogateescape") as file:
        rows = [line.rstrip("\n").split(":") for line in file]
    return [row for row in rows if len(row) >= columns and row[2].isdecimal()]
