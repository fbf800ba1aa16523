"""Git's listings, diffs and files of rules, as bytes. Nothing here runs it."""

import codecs
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

_CACHES = [b"__pycache__/", b".pytest_cache/", b".mypy_cache/", b".ruff_cache/"]
# With any other escape, git takes the quotes as part of the name.
_QUOTED = re.compile(rb'"(?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+"')
_ATTRIBUTE_LINE = re.compile(rb"\s*(%b|[^#\s]\S*)(.*)" % _QUOTED.pattern)


def entries(listing: bytes) -> list[bytes]:
    """Those of a command run with -z."""
    return listing.split(b"\0")[:-1]


def blob_names(changes: bytes) -> bytes:
    """Those before and after each change. Modes that begin with 10 and 12 are files and links."""
    names = []
    for change in entries(changes)[::2]:
        old_mode, new_mode, old, new, _ = change.removeprefix(b":").split()
        sides = ((old_mode, old), (new_mode, new))
        names += [b"%s^{blob}\n" % name for mode, name in sides if mode[:2] in (b"10", b"12")]
    return b"".join(names)


def not_utf8(patch: bytes) -> set[bytes]:
    """The paths of the files whose diffs are not."""
    diffs = re.split(rb"(?m)^diff --git ", patch)
    headers = (diff.partition(b"\n")[0] for diff in diffs if not is_utf8(diff))
    return {_unquote(header[: len(header) // 2]).removeprefix(b"a/") for header in headers}


def is_utf8(data: bytes) -> bool:
    """It may stop in the middle of a character."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return False
    return True


def ignore_rules(info: bytes, files: Mapping[bytes, bytes]) -> bytes:
    """One file that ignores what .git/info/exclude and these .gitignore files do."""
    rules = []
    for folder, line in _lines([(b"", info), *_outermost_first(files, b".gitignore")]):
        pattern = line.removeprefix(b"!")
        if pattern.strip(b" /") and not line.startswith(b"#"):
            rules.append(line.removesuffix(pattern) + _from_top(folder, pattern))
    return b"\n".join([*rules, *_CACHES, b""])


def attribute_rules(info: bytes, files: Mapping[bytes, bytes]) -> bytes:
    """A .git/info/attributes that gives what these do, whatever other files say later."""
    rules, names = [], set()
    for folder, line in _lines([*_outermost_first(files, b".gitattributes"), (b"", info)]):
        if not (match := _ATTRIBUTE_LINE.match(line)):
            continue
        pattern, attributes = _unquote(match[1]), match[2]
        names.update(re.findall(rb"\s(\w[-\w.]*)(?!\S)", attributes))
        if not folder:
            rules.append(line)
        elif not pattern.startswith((b"!", b"[attr]")):
            rules.append(_quote(_from_top(folder, pattern)) + attributes)
    reset = [
        *(b"[attr]" + name for name in sorted(names)),  # or a planted macro could redefine them
        b"[attr]binary -diff -merge -text",
        b"* !text !crlf !eol !filter !ident !diff !working-tree-encoding",
    ]
    return b"\n".join([*reset, *rules, b""])


def binary_rule(path: bytes) -> bytes:
    return _quote(b"/" + _literal(path)) + b" -diff\n"


def _unquote(name: bytes) -> bytes:
    if not _QUOTED.fullmatch(name):
        return name
    return name[1:-1].decode("unicode_escape").encode("latin-1")


def _quote(name: bytes) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\0-\37]', lambda match: b"\\%03o" % ord(match[0]), name)


def _literal(path: bytes) -> bytes:
    """A pattern that matches the path. No line of rules can hold a newline."""
    return re.sub(rb"[\\*?[]", rb"\\\g<0>", path).replace(b"\n", b"?")


def _from_top(folder: bytes, pattern: bytes) -> bytes:
    if not folder:
        return pattern
    is_anchored = b"/" in pattern.rstrip(b" ").removesuffix(b"/")
    tail = pattern.removeprefix(b"/") if is_anchored else b"**/" + pattern
    return b"/%s/%s" % (_literal(folder), tail)


def _outermost_first(files: Mapping[bytes, bytes], name: bytes) -> list[tuple[bytes, bytes]]:
    """Each one's folder and text. The last rule that matches wins, as the innermost file would."""
    paths = (path for path in files if posixpath.basename(path) == name)
    return sorted((posixpath.dirname(path), files[path]) for path in paths)


def _lines(files: Sequence[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    for folder, text in files:
        for line in text.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
            yield folder, line.removesuffix(b"\r")
