"""Lean in a sandbox. What the task or the machine causes is raised; what a proof does is not."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.errors import Failed
from rollmesh.ecosystems.lean.source import Theorem

FILE = "Proof.lean"
MAX_EXPORT_BYTES = 256 << 20
OWN_SECONDS = 120.0
"""For starting one of our programs, which is not the proof's time."""

_HERE = Path(__file__).parent
_FOLDER = ".lean-check"
_COMPILED = "Proof.olean"
_READY = "\nready\n"
_MAX_MESSAGE_BYTES = 4000
_HOW_TO_GET_LEAN = (
    "Name an image that has it (--set taskset.image=NAME), "
    "or on bwrap its folder (--set runtime.mounts=FOLDER)."
)


class Refused(Exception):
    """Why a proof does not count."""


@dataclass(frozen=True)
class Toolchain:
    sandbox: rm.Sandbox
    theorem: Theorem
    seconds: float
    env: dict[str, str]

    @classmethod
    async def find(
        cls, sandbox: rm.Sandbox, theorem: Theorem, project: str | None, seconds: float
    ) -> Self:
        """Makes sure of Lean and the imports while nothing of the policy's has run there."""
        # A panic would otherwise carry on with a default value, inside the checker too.
        env = {"LEAN_ABORT_ON_PANIC": "1"}
        if project:
            listed = await sandbox.exec(["lake", "env"], cwd=project, timeout=OWN_SECONDS)
            _require(listed, f"`lake env` does not run in {project}. {_HOW_TO_GET_LEAN}")
            pairs = (line.partition("=") for line in listed.stdout.splitlines())
            env |= {name: value for name, _, value in pairs if value}
        toolchain = cls(sandbox, theorem, seconds, env)
        await sandbox.write(f"{_FOLDER}/{FILE}", theorem.unproved)
        found = await toolchain._lean("--deps", FILE, timeout=OWN_SECONDS)
        if found.exit_code in (126, 127):
            _require(found, f"The sandbox has no `lean`. {_HOW_TO_GET_LEAN}")
        _require(found, "Lean cannot find the imports. Is taskset.project or taskset.imports set?")
        return toolchain

    async def export_statement(self) -> bytes:
        _require(await self._compile(self.theorem.unproved), "The statement does not compile.")
        exported = await self._export("statement")
        _require(exported, "The statement cannot be checked.")
        # Or else, with a checker that cannot work, wrong proofs would be scored and right ones not.
        tried = await self._run_checker(exported.stdout_bytes, b"")
        _require(tried, "The checker does not work.")
        return exported.stdout_bytes

    async def export_proof(self, source: str, into: BinaryIO) -> None:
        """From here on the sandbox is the proof's, and so is all that comes out of it."""
        if not (compiled := await self._compile(source)).ok:
            raise Refused(f"It does not compile. {_complaint(compiled)}")
        if not (exported := await self._export("proof", into)).ok or exported.truncated:
            raise Refused(f"It cannot be exported. {_complaint(exported)}")

    async def check(self, statement: bytes, proof: BinaryIO) -> None:
        """Only in a sandbox where nothing of the policy's has run."""
        if not (checked := await self._run_checker(statement, proof)).ok:
            raise Refused(f"The kernel did not get through it. {_complaint(checked)}")
        if (verdict := f"\n{checked.stdout}".partition(_READY)[2]) != "proved\n":
            raise Refused(verdict.removeprefix("refused: ").strip()[:_MAX_MESSAGE_BYTES])

    async def _run_checker(self, statement: bytes, proof: bytes | BinaryIO) -> rm.ExecResult:
        await self.sandbox.upload(_HERE / "Check.lean", f"{_FOLDER}/Check.lean")
        await self.sandbox.write(f"{_FOLDER}/statement", statement)
        checked = await self._lean("--run", "Check.lean", "statement", stdin=proof)
        if _READY not in f"\n{checked.stdout}":
            problem = f"The checker cannot take the statement. {_complaint(checked)}"
            raise Failed(pb.FAILURE_KIND_TASK, problem)
        return checked

    async def _compile(self, source: str) -> rm.ExecResult:
        # Before the proof runs, since it may leave the folder in any state.
        await self.sandbox.upload(_HERE / "Export.lean", f"{_FOLDER}/Export.lean")
        await self.sandbox.write(f"{_FOLDER}/{FILE}", source)
        return await self._lean("-o", _COMPILED, FILE, timeout=self.seconds)

    async def _export(self, kind: str, into: BinaryIO | None = None) -> rm.ExecResult:
        arguments = ("--run", "Export.lean", kind, _COMPILED, self.theorem.name)
        return await self._lean(*arguments, stdout=into, max_bytes=MAX_EXPORT_BYTES)

    async def _lean(
        self,
        *arguments: str,
        stdin: bytes | BinaryIO = b"",
        stdout: BinaryIO | None = None,
        timeout: float | None = None,
        max_bytes: int = 1 << 20,
    ) -> rm.ExecResult:
        return await self.sandbox.exec(
            [self.env.get("LEAN", "lean"), "--threads=2", *arguments],
            stdin=stdin,
            stdout=stdout,
            cwd=_FOLDER,
            env=self.env,
            timeout=timeout or self.seconds + OWN_SECONDS,
            max_output_bytes=max_bytes,
        )


def _require(result: rm.ExecResult, problem: str) -> None:
    if not result.ok or result.truncated:
        raise Failed(pb.FAILURE_KIND_TASK, f"{problem} {_complaint(result)}")


def _complaint(result: rm.ExecResult) -> str:
    if result.timed_out:
        return "Lean ran out of time (taskset.seconds)."
    streams = (result.stderr_bytes, result.stdout_bytes)
    said = b"".join(each[:_MAX_MESSAGE_BYTES] for each in streams).decode(errors="replace").strip()
    return said or ("It is too large." if result.truncated else f"Exit code {result.exit_code}.")
