"""One theorem: an agent writes a proof, a second sandbox compiles it, and a third checks it.

Compiling Lean runs the author's code, which can print anything and change any file. So only data
leaves the second sandbox, and nothing of the policy's ever runs in the third.
"""

import shlex
import tempfile
from contextlib import suppress
from typing import Self

import rollmesh as rm
from rollmesh.core.errors import InputError
from rollmesh.core.hooks import NO_SOLUTION
from rollmesh.ecosystems.lean.source import Theorem, code_in
from rollmesh.ecosystems.lean.toolchain import FILE, OWN_SECONDS, Refused, Toolchain

MAX_PROOF_BYTES = 4 << 20

# By default each thread reserves 1 GiB, which counts against memory_mb on bwrap.
_SMALL_STACKS = {"LEAN_STACK_SIZE_KB": "65536"}
# If git will not read a package because another user owns it, Lake deletes it to clone it again.
_ANY_OWNER = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}

PROMPT = """Prove this in Lean 4.

```lean4
{unproved}```

Keep the imports, the definitions and the statement as they are. You may add lemmas. The proof \
must not rest on `sorry`, on `native_decide` or on a new axiom.

End your reply with the finished code in a lean4 block. If you have a shell, you may instead \
finish the file {file}, which `{command}` compiles."""


class Prove(rm.Task):
    theorem: Theorem
    project: str | None = None
    """The sandbox's folder of the Lake project that has the imports."""
    seconds: float = 300
    """For compiling a proof."""

    @classmethod
    def of(
        cls,
        theorem: Theorem,
        *,
        id: str | None,
        image: str | None,
        project: str | None,
        seconds: float,
    ) -> Self:
        command = f"lean {FILE}"
        if project:
            command = f"(cd {shlex.quote(project)} && lake env lean --stdin) < {FILE}"
        return cls(
            id=id,
            prompt=PROMPT.format(unproved=theorem.unproved, file=FILE, command=command),
            theorem=theorem,
            image=image,
            project=project,
            seconds=seconds,
            sandbox={"env": {**_SMALL_STACKS, **(_ANY_OWNER if project else {})}},
            limits={"hook_seconds": 3 * seconds + 5 * OWN_SECONDS},
        )

    async def play(self, agents: rm.Agents) -> None:
        async with agents.sandbox() as sandbox:
            statement = await (await self._toolchain(sandbox)).export_statement()
            await sandbox.write(FILE, self.theorem.unproved)
            trace = await agents.agent.run(sandbox=sandbox)
            edited = await self._edited_file(sandbox)
        try:
            trace.info["proof"] = proof = edited or self._file_from(trace.last_reply)
            await self._verify(agents, statement, proof)
        except Refused as refusal:
            trace.info["refusal"] = str(refusal)
        trace.record_reward("proved", "refusal" not in trace.info)

    @rm.solution
    def reference(self) -> str:
        if not self.theorem.reference:
            raise InputError(f"With no reference proof, {self.theorem.name} {NO_SOLUTION}")
        return f"```lean4\n{self.theorem.reference}```"

    async def _edited_file(self, sandbox: rm.Sandbox) -> str | None:
        with suppress(OSError):
            text = (await sandbox.read(FILE, max_bytes=MAX_PROOF_BYTES)).decode(errors="replace")
            if text != self.theorem.unproved:
                return text
        return None

    def _file_from(self, reply: str) -> str:
        if len(reply.encode()) > MAX_PROOF_BYTES:
            raise Refused(f"The reply takes more than {MAX_PROOF_BYTES >> 20} MiB.")
        if not (code := code_in(reply)).strip():
            raise Refused("There is no proof.")
        return self.theorem.file_with(code)

    async def _verify(self, agents: rm.Agents, statement: bytes, proof: str) -> None:
        with tempfile.TemporaryFile() as exported:
            async with agents.sandbox(unattended=True) as sandbox:
                await (await self._toolchain(sandbox)).export_proof(proof, exported)
            exported.seek(0)
            async with agents.sandbox(unattended=True) as sandbox:
                await (await self._toolchain(sandbox)).check(statement, exported)

    async def _toolchain(self, sandbox: rm.Sandbox) -> Toolchain:
        return await Toolchain.find(sandbox, self.theorem, self.project, self.seconds)
