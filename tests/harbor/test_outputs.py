"""What comes out of a sandbox, where the policy may have written it."""

import io
import tarfile

import pytest

from rollmesh.ecosystems.harbor import moving, rewards


def sifted(folders, *exclude):
    with tarfile.open(fileobj=(raw := io.BytesIO()), mode="w") as tar:
        for name in ("", *folders):
            tar.addfile(folder(f"out/{name}"))
    moving._sift(raw, "out", exclude, kept := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(kept.getvalue())) as tar:
        return [name.removeprefix("out/") for name in tar.getnames()[1:]]


def folder(name):
    member = tarfile.TarInfo(name)
    member.type = tarfile.DIRTYPE
    return member


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("b", ["a", "cb"]),
        ("./b", ["a", "a/b", "a/b/c", "cb"]),
        ("a/b", ["a", "b", "cb"]),
        ("a*c", ["a", "a/b", "b", "cb"]),
        (".", ["a", "a/b", "a/b/c", "b", "cb"]),
        ("*", []),
    ],
)
def test_a_pattern_excludes_any_run_of_names_and_all_below(pattern, kept):
    assert sifted(["a", "a/b", "a/b/c", "b", "cb"], pattern) == kept


def test_the_deepest_tree_is_sifted():
    """Trying each run of each path's names would pass the limit on a test."""
    assert len(sifted(["a/" * depth for depth in range(1, 1200)], "*.tmp")) == 1199


def test_a_reward_whose_name_is_not_unicode_is_unreadable():
    with pytest.raises(ValueError, match="is not an object of finite numbers"):
        rewards.parse("reward.json", rb'{"reward": 1, "\ud83d": 1}')
