"""An archive is refused with an OSError, or else stays in its folder and loses nothing unsaid."""

import errno
import io
import os
import struct
import tarfile
from contextlib import suppress

from rollmesh.ecosystems.harbor import moving
from rollmesh.guest import archives
from tests.fuzz.guard import writing_only_in
from tests.fuzz.target import Unusable, as_json, scratch_folder, target

WORDS = [*"01234567SxgLKX", "top", "top/", "a/", "../", "..", "./", "/", "path", "linkpath", "size"]
WORDS += ["mtime", "pax", "raw", "link", "extended", "inf", "9" * 18, "-512", "hdrcharset"]
WORDS += [f"GNU.sparse.{each}" for each in ("map", "size", "realsize", "major", "minor", "name")]
TOP, END = {"type": "5", "name": "top"}, {"raw": "\0" * 1024}
SPARSE = {"GNU.sparse.map": "0,2", "GNU.sparse.realsize": "9"}
SEEDS = [
    [
        TOP,
        {"type": "5", "name": "top/a", "mode": 0o2700},
        {"type": "0", "name": "top/a/b", "content": "hi", "mtime": 5},
        {"type": "2", "name": "top/c", "link": "a/b"},
        {"type": "2", "name": "top/d", "link": "../.."},
        {"type": "0", "name": "top/d/e.tmp"},
        END,
    ],
    [TOP, {"type": "x", "pax": {"path": "top/é", "mtime": "1.5"}}, {"type": "0", "size": 0}, END],
    [TOP, {"type": "L", "content": "top/long"}, {"type": "1", "link": "top"}, END],
    [TOP, {"type": "x", "pax": SPARSE}, {"type": "0", "name": "top/s", "content": "hi"}, END],
    [TOP, {"type": "S", "name": "top/s", "extended": 0}, END],
]


def tar_of(data):
    """Each header gets its checksum, which no mutation of bytes would keep right."""
    try:
        return io.BytesIO(b"".join(map(blocks_of, as_json(data, list))))
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise Unusable from None


def blocks_of(member):
    def text(key):
        return member.get(key, "").encode(errors="surrogatepass")

    def number(value, size):
        if 0 <= value < 8 ** (size - 1):
            return b"%0*o\0" % (size - 1, value)
        return (b"\xff" if value < 0 else b"\x80") + value.to_bytes(size - 1, signed=True)

    if "raw" in member:
        return text("raw")
    content = text("content") + b"".join(map(pax_record, member.get("pax", {}).items()))
    numbers = [(member.get("mode", 0o644), 8), (0, 8), (0, 8)]
    numbers += [(member.get("size", len(content)), 12), (member.get("mtime", 0), 12)]
    fields = text("name"), b"".join(number(*each) for each in numbers), text("type"), text("link")
    header = bytearray(struct.pack("100s48s8x1s100s255x", *fields))
    header[482] = bool(member.get("extended"))
    header[148:156] = number(sum(header) + 8 * ord(" "), 8)
    return bytes(header) + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def pax_record(pair):
    record = " {}={}\n".format(*pair).encode(errors="surrogatepass")
    return b"%07d%b" % (7 + len(record), record)


@target(SEEDS, WORDS)
def unchecked(data):
    """As a package from Harbor's hub is unpacked."""
    with scratch_folder() as scratch, writing_only_in(scratch / "in"), suppress(OSError):
        archives.unpack(tar_of(data), str(scratch / "in"))


@target(SEEDS, WORDS)
def artifact(data):
    """As a sandbox's folder is kept, and put into another sandbox."""
    source, kept, again = tar_of(data), io.BytesIO(), io.BytesIO()
    try:
        archives.copy_harmless(source, "top", kept)
    except OSError as error:
        assert error.errno == errno.EINVAL
        return
    assert bytes(tarfile.BLOCKSIZE) in source.getvalue(), "it has no end, so it was cut short"
    assert not archives.copy_harmless(io.BytesIO(kept.getvalue()), "top", again)
    assert again.getvalue() == kept.getvalue()
    moving._sift(source, "top", ["*.tmp"], io.BytesIO())
    with scratch_folder() as scratch:
        try:
            with writing_only_in(scratch):
                archives.unpack(io.BytesIO(kept.getvalue()), str(scratch))
        except OSError as error:
            assert error.errno == errno.ENAMETOOLONG
        top = scratch.resolve() / "top"
        for path in scratch.glob("**/*"):
            assert f"{os.path.realpath(path)}/".startswith(f"{top}/")
            assert not path.lstat().st_mode & 0o7000
