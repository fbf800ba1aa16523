"""The simplest harness."""

from rollmesh.harness.agent import Agent, Harness


class Chat(Harness):
    """One reply to the prompt, with no tools."""

    async def run(self, agent: Agent) -> None:
        await agent.conversation().send(*agent.prompt)
