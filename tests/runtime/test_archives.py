"""A sandbox may send any archive at all."""

import io
import os
import random
import tarfile

import pytest

from rollmesh.guest import archives

NAMES = ["a", "b", "c", "..", "."]


def hostile_archive(draw, outside):
    def path():
        start = draw.choice(["top/"] * 12 + ["", "/", f"{outside}/"])
        return start + "/".join(draw.choices(NAMES, [4, 4, 1, 1, 1], k=draw.randint(1, 3)))

    data = io.BytesIO()
    with tarfile.open(mode="w", fileobj=data) as tar:
        for number in range(draw.randint(1, 30)):
            member = tarfile.TarInfo(path() if number else "top")
            kinds = [tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.REGTYPE, tarfile.LNKTYPE]
            member.type = draw.choices(kinds, [3, 4, 2, 1])[0] if number else tarfile.DIRTYPE
            member.mode, member.linkname = 0o6777, path().removeprefix("top/")
            tar.addfile(member)
    return io.BytesIO(data.getvalue())


def test_whatever_is_kept_stays_within_the_declared_path(tmp_path):
    links = 0
    for seed in range(400):
        place, kept = tmp_path / str(seed), io.BytesIO()
        archives.copy_harmless(hostile_archive(random.Random(seed), tmp_path), "top", kept)
        archives.unpack(io.BytesIO(kept.getvalue()), str(place))
        assert [path.name for path in place.iterdir()] == ["top"]
        for folder, inner, files in os.walk(place):
            for path in (place / folder / name for name in inner + files):
                links += path.is_symlink()
                assert f"{os.path.realpath(path)}/".startswith(f"{place}/top/"), seed
                assert not path.lstat().st_mode & 0o7000
    assert links > 100
    assert len(list(tmp_path.iterdir())) == 400


def test_unpacking_never_writes_outside_even_what_was_not_checked(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    for seed in range(400):
        try:
            archives.unpack(hostile_archive(random.Random(seed), outside), f"{tmp_path}/in/{seed}")
        except OSError as error:
            assert "leads out" in str(error) or "hard link" in str(error)
    assert not list(outside.iterdir())
    assert {path.name for path in (tmp_path / "in").iterdir()} == set(map(str, range(400)))


def test_an_archive_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(bytes(5000))
    archives.pack(str(tmp_path), "file", whole := io.BytesIO())
    with pytest.raises(OSError, match="Not a whole tar archive"):
        archives.copy_harmless(io.BytesIO(whole.getvalue()[:3000]), "file", io.BytesIO())


def header(name="top/a", kind=tarfile.REGTYPE, **fields):
    member = tarfile.TarInfo(name)
    for field, value in {"type": kind, **fields}.items():
        setattr(member, field, value)
    return member.tobuf(tarfile.PAX_FORMAT if "pax_headers" in fields else tarfile.GNU_FORMAT)


TOP = header("top", tarfile.DIRTYPE)
DAMAGED = {
    "cut between members": header(),
    "cut in a header": header()[:100],
    "a wrong checksum": b"x" + header()[1:] + archives.EMPTY,
    "an exabyte that is not there": header("elsewhere", size=2**60) + archives.EMPTY,
    "a negative size": header(size=-1) + archives.EMPTY,
    "a NUL in a name": header(pax_headers={"path": "top/\0"}) + archives.EMPTY,
    "a huge header": header(pax_headers={"comment": "1" * 20_000}) + archives.EMPTY,
    "long names without end": header(kind=tarfile.GNUTYPE_LONGNAME) * 2000 + archives.EMPTY,
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_archive_is_never_taken_for_a_shorter_one(damage):
    with pytest.raises(OSError, match="Not a whole tar archive"):
        archives.copy_harmless(io.BytesIO(TOP + DAMAGED[damage]), "top", io.BytesIO())


def test_a_sparse_file_is_not_unpacked(tmp_path):
    sparse = header(pax_headers={"GNU.sparse.map": "0,0", "GNU.sparse.realsize": "1000000"})
    with pytest.raises(OSError, match="is a sparse file"):
        archives.unpack(io.BytesIO(sparse + archives.EMPTY), str(tmp_path))


def test_a_link_to_nothing_is_not_kept():
    archive = io.BytesIO(TOP + header(kind=tarfile.SYMTYPE) + archives.EMPTY)
    assert archives.copy_harmless(archive, "top", io.BytesIO()) == ["top/a"]


def test_each_folder_of_a_deep_tree_is_looked_at_once(tmp_path, monkeypatch):
    chain = b"".join(header("a/" * depth, tarfile.DIRTYPE) for depth in range(1, 51))
    looks, make = [], archives._make_folder
    monkeypatch.setattr(archives, "_make_folder", lambda path: looks.append(make(path)))
    archives.unpack(io.BytesIO(chain + archives.EMPTY), str(tmp_path))
    assert (tmp_path / ("a/" * 50)).is_dir() and len(looks) == 51
