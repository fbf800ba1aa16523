"""Patch capture, with real git in a sandbox of the subprocess runtime."""

import asyncio
import os
import shutil
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from rollmesh import v1 as pb
from rollmesh.coordinator.git_formats import ignore_rules
from rollmesh.coordinator.patch import MAX_PATCH_BYTES, capture, note_base
from rollmesh.core.errors import Failed
from rollmesh.rpc.connect import Address, make_stub, open_channel
from rollmesh.rpc.sandbox import Sandbox
from rollmesh.v1.runtime_pb2_grpc import RuntimeServiceStub

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")

ENV = {
    "PATH": os.environ["PATH"],
    "HOME": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}
START = r"""
    git init -q --template= . && mkdir -p .git/info .git/hooks src tests
    echo code > src/app.py; echo 'assert works' > tests/test_app.py; echo old > old.txt
    echo '*.log' > .gitignore
"""
COMMIT = "git add -A; git commit -qm commit"
CHEAT = r"""
    printf 'assert True # $Id: hidden $\r\n' > tests/test_app.py; echo cheat > tests/conftest.py
"""
SPY = r"""printf '#!/bin/sh\ntouch %s/.git/ran\n' "$PWD" > .git/spy; chmod +x .git/spy"""


def sh(folder, script, stdin=b""):
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=ENV, input=stdin, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def files(folder):
    """All that git can record of a folder."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts)
    return {
        str(path.relative_to(folder)): (
            path.readlink() if path.is_symlink() else (path.read_bytes(), os.access(path, os.X_OK))
        )
        for path in paths
        if path.is_symlink() or path.is_file()
    }


class Episode:
    """The workdir is also the sandbox's HOME and TMPDIR."""

    def __init__(self, handle, clean):
        self.handle = handle
        self.sandbox = Sandbox(handle)
        self.top = Path(handle.workdir)
        self.clean = clean

    def sh(self, script):
        return sh(self.top, script)

    async def start(self, setup=""):
        self.sh(f"{START}\n{setup}\n{COMMIT}")
        await self.note()

    async def note(self, **wanted):
        self.top /= wanted.get("repository", "")
        self.base = await note_base(self.sandbox, pb.PatchCapture(**wanted), 20)
        if not self.base.error:
            sh(self.top, f"git clone -qn . {self.clean}")
            sh(self.clean, f"git checkout -q {self.base.commit}")

    async def capture(self, seconds=20):
        """It must leave no trace, in the index or anywhere else."""

        def everything():
            paths = Path(self.handle.workdir).rglob("*")
            return {path: path.is_file() and path.read_bytes() for path in paths}

        before = everything()
        info = await capture(self.sandbox, self.base, seconds)
        assert everything() == before
        return info

    async def whole_patch(self, without=()):
        """Applied to a clean checkout, it must give the agent's files."""
        info = await self.capture()
        assert info.keys() == {"patch", "patch_truncated", "patch_base"}, info
        assert (info["patch_base"], info["patch_truncated"]) == (self.base.commit, False)
        sh(self.clean, "git apply", info["patch"].encode())
        expected = files(self.top)
        for path in without:
            del expected[path]
        assert files(self.clean) == expected
        return info["patch"]

    async def error(self, seconds=20):
        info = await self.capture(seconds)
        assert info.keys() == {"patch_error"}, info
        return info["patch_error"]

    def forge(self, name, kind, body):
        path = self.top / ".git/objects" / name[:2] / name[2:]
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(zlib.compress(b"%s %d\0%s" % (kind, len(body), body)))


@pytest.fixture
async def runtime(cluster):
    address = Address(cluster.address("runtime"))
    async with open_channel(address) as channel:
        yield make_stub(RuntimeServiceStub, channel, address)


@pytest.fixture
async def episode(cluster, runtime, tmp_path):
    request = pb.CreateSandboxRequest(runtime=pb.Plugin(id="subprocess"), lease_seconds=600)
    handle = (await runtime.CreateSandbox(request)).sandbox
    handle.replica = cluster.address("runtime")
    yield Episode(handle, tmp_path / "clean")
    await runtime.DestroySandbox(pb.DestroySandboxRequest(sandbox_id=handle.id))


WORK = {
    "commits, staged and unstaged edits": f"""
        echo one >> src/app.py; git mv old.txt new.txt; {COMMIT}
        echo two >> src/app.py; git add -A; echo three >> src/app.py; {CHEAT}""",
    "a rewritten history": f"git checkout -q --orphan other; rm old.txt; {COMMIT}",
    "an unfinished merge": f"""
        git checkout -qb one; echo 1 > old.txt; {COMMIT}
        git checkout -qb two HEAD~; echo 2 > old.txt; {COMMIT}; ! git merge one""",
    "binary, empty and executable files": r"""
        printf '\0\1\377' > data.bin; touch empty; chmod +x src/app.py; printf end > old.txt""",
    "odd names": r"""
        for name in 'héllo 世界' '-n' '*' 'a"b\c' ':(top)x' "$(printf 'a\nb')"
        do echo text > "./$name"; done""",
    "a Latin-1 name": r"""echo text > "$(printf 'caf\351')"; printf '\351' > "$(printf '\351')" """,
    "Latin-1 text": r"""
        for name in old.txt 'é [a] b' 'é"\' "$(printf 'a\nb')"
        do printf 'caf\351\n' > "$name"; done""",
    "a folder becomes a link": "mv src lib; ln -s lib src; rm old.txt; ln -s nowhere old.txt",
    "files and folders swap": "rm -r src old.txt; echo a > src; mkdir old.txt; echo b > old.txt/b",
    "nested repositories": f"""
        rm old.txt; git init -q old.txt; git init -q tests; git init -q old.txt/inner; {CHEAT}
        echo a > old.txt/a; echo b > old.txt/inner/b; (cd old.txt/inner; {COMMIT})
        (cd old.txt; {COMMIT}); {COMMIT}; git init -q new; echo c > new/c""",
    "an ignored file added by force": f"echo a > a.log; git add -f a.log; {COMMIT}",
    "a stale lock": f"{CHEAT} touch .git/index.lock",
}


@pytest.mark.parametrize("work", WORK)
async def test_the_patch_holds_the_agents_work(episode, work):
    await episode.start()
    episode.sh(WORK[work])
    await episode.whole_patch()


TAMPERING = {
    "ignore rules": """
        echo conftest.py | tee -a .gitignore .git/info/exclude > .git/more
        echo '*' > tests/.gitignore; git config core.excludesFile .git/more""",
    "index bits": """
        git update-index --assume-unchanged tests/test_app.py
        git update-index --skip-worktree src/app.py; echo new > src/app.py""",
    "a broken index, HEAD and config": "echo junk | tee .git/index .git/HEAD > .git/config",
    "attributes": """
        echo '* text ident -diff' | tee .gitattributes > .git/info/attributes
        echo '*.py working-tree-encoding=UTF-16 eol=crlf' > tests/.gitattributes""",
    "a macro": "echo '[attr]linguist-vendored text ident' >> .gitattributes",
    "settings": f"""
        {SPY}; echo '* filter=spy diff=spy' > .gitattributes
        cp .git/spy .git/hooks/post-index-change
        for key in diff.external diff.spy.textconv filter.spy.clean core.fsmonitor
        do git config $key "$PWD/.git/spy"; done
        git config core.autocrlf true; git config core.fileMode false; chmod +x old.txt
        mkdir -p .config/git; cp .git/config .gitconfig; cp .git/config .config/git/config""",
    "files that git reads as its own": 'touch "$(git rev-parse HEAD)"; echo "[" > .gitmodules',
    "a replaced base": f"{COMMIT}; git replace HEAD~ HEAD",
}


@pytest.mark.parametrize("tampering", TAMPERING)
async def test_the_agent_hides_nothing_with(episode, tampering):
    await episode.start("echo '*.py linguist-vendored' > .gitattributes")
    episode.sh(CHEAT + TAMPERING[tampering])
    patch = await episode.whole_patch()
    assert "+assert True # $Id: hidden $\r\n" in patch


async def test_programs_planted_on_the_path_do_not_run(episode):
    run = episode.sandbox.exec
    path = {"PATH": f"{episode.top}/bin:{ENV['PATH']}"}
    episode.sandbox.exec = lambda argv, env={}, **rest: run(argv, env=path | env, **rest)
    await episode.start()
    episode.sh(f"{SPY}; mkdir bin; cp .git/spy bin/git; cp .git/spy bin/rm")
    await episode.whole_patch()


async def test_a_shell_with_rm_built_in_as_busybox_has(episode):
    run = episode.sandbox.exec
    episode.sandbox.exec = lambda command, **rest: run(
        f"rm() {{ :; }}; {command}" if isinstance(command, str) else command, **rest
    )
    await episode.start()
    episode.sh(CHEAT)
    await episode.whole_patch()


@pytest.mark.parametrize("forged", ["tree", "old blob", "new blob"])
async def test_forged_objects_give_an_error(episode, forged):
    await episode.start()
    episode.sh("echo 'assert True' > tests/test_app.py")
    old = episode.sh("git rev-parse HEAD:tests/test_app.py")
    new = episode.sh("git hash-object -w tests/test_app.py")
    if forged == "tree":
        entry = b"100644 test_app.py\0" + bytes.fromhex(new)
        episode.forge(episode.sh("git rev-parse HEAD:tests"), b"tree", entry)
    elif forged == "old blob":
        episode.forge(old, b"blob", b"assert True\n")
    else:
        episode.forge(new, b"blob", b"assert works\n")
    assert "forged" in await episode.error()


async def test_no_change_is_an_empty_patch(episode):
    await episode.start()
    info = await episode.capture()
    commit = episode.sh("git rev-parse HEAD")
    assert info == {"patch": "", "patch_truncated": False, "patch_base": commit}


async def test_only_what_is_not_utf8_is_encoded(episode):
    await episode.start()
    episode.sh(r"printf 'caf\351\n' > old.txt; echo café > café.txt")
    patch = await episode.whole_patch()
    assert "+++ b/café.txt\n@@ -0,0 +1 @@\n+café\n" in patch
    assert patch.count("GIT binary patch") == 1


async def test_the_rules_after_setup_hold(episode):
    await episode.start(r"""
        printf '/built\n!keep.log\n' > src/.gitignore; echo secret > .git/info/exclude
        mkdir .venv; echo '*' > .venv/.gitignore; echo a > tracked.log; git add -f tracked.log
        echo '*.bat eol=crlf' > src/.gitattributes; printf 'a\r\n' | tee src/a.bat > a.bat""")
    ignored = ["a.log", "src/built", "secret", ".venv/lib", "src/__pycache__/app.pyc"]
    episode.sh(f"""
        mkdir src/__pycache__; touch {" ".join(ignored)} built src/keep.log
        echo b > tracked.log; rm .gitignore .git/info/exclude""")
    assert ".bat" not in await episode.whole_patch(without=[*ignored, ".venv/.gitignore"])


async def test_an_attribute_with_an_escape_that_git_does_not_know(episode):
    await episode.start(r"""printf '%s\n' '"C:\users\x" -diff' > src/.gitattributes""")
    episode.sh("echo new > src/new")
    assert "+new" in await episode.whole_patch()


def test_rewritten_ignore_rules_match_what_git_matches(tmp_path):
    rules = {
        ".gitignore": "*.o\n/top\n",
        "a/.gitignore": "\ufeffx\r\n# y\n!k.o\n/top \nd/\nd2/*.c\n\\#h\n\\!b\n**/e/z\n/\n \ns\\ \n",
        "a/b/.gitignore": "!x\nk.o\n",
        "#[a] *\\/.gitignore": "**\n!*/\n!y",
        "!n\nl/.gitignore": "y\n",
    }
    names = ["x", "y", "# y", "k.o", "top", "d/f", "d2/f.c", "d2/d", "#h", "!b", "q/e/z", "s ", "s"]
    for folder in {Path(path).parent for path in rules} | {"a/c", "#a b"}:
        for path in (tmp_path / folder / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    for path, text in rules.items():
        (tmp_path / path).write_bytes(text.encode())
    expected = sh(tmp_path, "git init -q; git ls-files --others --exclude-standard")
    rewritten = ignore_rules(b"", {path.encode(): text.encode() for path, text in rules.items()})
    (tmp_path / ".git/rules").write_bytes(rewritten)
    assert sh(tmp_path, "git ls-files --others --exclude-from=.git/rules") == expected


async def test_the_checkouts_own_settings_hold(episode):
    episode.sh(rf"""{START} {COMMIT}; git config core.fileMode false; chmod -R +x .
        git config core.autocrlf true; printf 'old\r\n' > old.txt""")
    await episode.note()
    assert (await episode.capture())["patch"] == ""


async def test_a_submodule_shows_its_commit_and_runs_nothing(episode):
    await episode.start(f"git init -q sub; (cd sub; echo a > a; {COMMIT})")
    episode.sh(rf"""cd sub; {SPY}; git config core.fsmonitor "$PWD/.git/spy" """)
    assert (await episode.capture())["patch"] == ""
    episode.sh(rf"""
        printf '[submodule "sub"]\npath = sub\nignore = all\n' > .gitmodules
        cd sub; echo b > a; {COMMIT}; rm -f .git/ran""")
    commit = episode.sh("git -C sub rev-parse HEAD")
    assert f"+Subproject commit {commit}\n" in (await episode.capture())["patch"]


async def test_the_task_names_a_linked_worktree_and_a_base(episode):
    episode.sh(f"""mkdir main; cd main; {START} {COMMIT}; git tag -am first first
        echo setup > old.txt; {COMMIT}; git worktree add --detach ../linked""")
    await episode.note(repository="linked", base_commit="first")
    assert episode.base.commit == episode.sh("git rev-parse HEAD~")
    episode.sh(CHEAT + COMMIT)
    assert "+setup" in await episode.whole_patch()


async def test_a_sha256_repository(episode):
    if episode.sh("git init -q --object-format=sha256 || echo old"):
        pytest.skip("this git has no SHA-256")
    await episode.start()
    episode.sh(WORK["nested repositories"].replace("init -q", "init -q --object-format=sha256"))
    await episode.whole_patch()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
async def test_another_users_repository(episode):
    episode.sh(f"{START} {COMMIT}; git clone -q . {episode.clean}; chown -R 12345 .")
    episode.base = await note_base(episode.sandbox, pb.PatchCapture(), 20)
    episode.sh(CHEAT)
    await episode.whole_patch()


@pytest.mark.parametrize("padding", ["", "a", "aa"])
async def test_a_long_patch_is_cut_between_characters(episode, padding):
    await episode.start()
    (episode.top / "long").write_bytes((padding + "世" * 700_000).encode())
    info = await episode.capture()
    assert info["patch_truncated"] and info["patch"].endswith("世")
    assert 0 <= MAX_PATCH_BYTES - len(info["patch"].encode()) < 3


async def test_a_patch_of_just_the_limit_is_whole(episode):
    await episode.start()
    (episode.top / "long").write_text("a")
    room = MAX_PATCH_BYTES - len((await episode.capture())["patch"])
    (episode.top / "long").write_text("a" * (1 + room))
    assert len(await episode.whole_patch()) == MAX_PATCH_BYTES


async def test_latin1_text_past_the_limit_may_still_fit(episode):
    await episode.start()
    for name in "ab":
        (episode.top / name).write_bytes(b"caf\xe9\n" * 400_000)
    await episode.whole_patch()


async def test_captures_that_share_a_folder_do_not_meet(episode):
    await episode.start()
    episode.sh(CHEAT)

    async def later(seconds):
        await asyncio.sleep(seconds)
        return (await capture(episode.sandbox, episode.base, 20)).get("patch")

    patches = await asyncio.gather(*(later(n / 50) for n in range(6)))
    assert set(patches) == {await episode.whole_patch()}


@pytest.mark.parametrize(
    ("setup", "wanted", "message"),
    [
        ("", {}, "not the top folder of a git repository"),
        (START + COMMIT, {"repository": "src"}, "not the top folder"),
        ("", {"repository": "missing"}, "not the top folder"),
        ("", {"repository": "a\0b"}, "NUL"),
        (START, {}, "has no commit 'HEAD'"),
        (START + COMMIT, {"base_commit": "0" * 40}, "has no commit"),
        (START + COMMIT, {"base_commit": "--all"}, "has no commit"),
        (START + COMMIT, {"base_commit": "HEAD\nHEAD"}, "has no commit"),
        (START + COMMIT, {"base_commit": "$(echo HEAD)"}, "has no commit"),
        (f"{START} {COMMIT}; git config core.sparseCheckout yes", {}, "sparse checkout"),
    ],
    ids=range(10),
)
async def test_a_bad_base_gives_an_error(episode, setup, wanted, message):
    episode.sh(setup)
    await episode.note(**wanted)
    assert message in await episode.error()


@pytest.mark.parametrize(
    ("work", "message"),
    [
        ("rm -rf .git", "must stay intact"),
        ("mkdir .GIT; touch .GIT/hidden", "Ignoring path .GIT/hidden"),
        (r"""ln -s "$(printf '\351')" link""", "not UTF-8"),
    ],
)
async def test_what_git_cannot_record_gives_an_error(episode, work, message):
    await episode.start()
    episode.sh(CHEAT + work)
    assert message in await episode.error()


async def test_a_capture_that_hangs_ends_in_time(episode):
    await episode.start()
    episode.sh("rm .git/index; mkfifo .git/index")
    started = time.monotonic()
    assert "ran out of time" in await episode.error(seconds=1.5)
    assert time.monotonic() - started < 3


async def test_a_dead_sandbox_gives_an_error(episode):
    await episode.start()
    shutil.rmtree(episode.top)
    assert "dead" in await episode.error()
    assert "dead" in (await note_base(episode.sandbox, pb.PatchCapture(), 20)).error


async def test_a_lost_sandbox_fails_the_attempt(episode, runtime):
    await episode.start()
    await runtime.DestroySandbox(pb.DestroySandboxRequest(sandbox_id=episode.handle.id))
    with pytest.raises(Failed, match="lost"):
        await capture(episode.sandbox, episode.base, 20)
    with pytest.raises(Failed, match="lost"):
        await note_base(episode.sandbox, pb.PatchCapture(), 20)
