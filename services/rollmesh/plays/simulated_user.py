from collections.abc import Mapping
from typing import ClassVar

import pydantic

import rollmesh as rm
from rollmesh import v1 as pb
from rollmesh.core.errors import Failed, InputError
from rollmesh.grading import verdicts

DONE = "[DONE]"
# A talk that reaches one of these has gone on too long, or the agent has said too much.
WORN_OUT = ("turn_limit", "context_limit")
OPENING = "Hello. What can I do for you?"
BRIEF = """{persona}

This is what you want:

{goal}

Each message that you get is the assistant's. Answer with your next message to it, and nothing \
else. When you have what you want, or see that you will not get it, answer {done} and no more."""


class UsersPart(rm.Task):
    """It has no reward, since nobody trains on it."""


class SimulatedUser(rm.Play):
    """A model plays the user. It alone reads the task's prompt, as what the user wants."""

    seats: ClassVar[Mapping[str, rm.Seat]] = {
        "agent": rm.Seat(),
        "user": rm.Seat(harness="chat", model="judge"),
    }

    persona: str = (
        "You are a person who is talking to an assistant. "
        "Write briefly, and give a detail only when it is needed."
    )
    turns: int = pydantic.Field(default=8, ge=1)
    """The most messages that the user sends."""

    async def play(self, task: rm.Task, agents: rm.Agents) -> None:
        if not isinstance(task.prompt, str) or task.follow_ups:
            raise InputError("A simulated user needs a task with a text prompt and no follow-ups.")
        brief = BRIEF.format(persona=self.persona, goal=task.prompt, done=DONE)
        async with (
            agents.agent.talk(task, hide_prompt=True) as agent,
            agents.user.talk(UsersPart(system_prompt=brief, skills=[])) as user,
        ):
            reply = OPENING
            for _ in range(self.turns):
                said = (await user.say(verdicts.defuse(reply))).strip()
                if said.endswith(DONE) or not said:
                    break
                reply = await agent.say(said)
        if user.trace.stop_reason in WORN_OUT and agent.trace.calls:
            agent.trace.proto.truncated = True
        # The agent must not be scored on a talk that the user's model broke off.
        elif user.trace.truncated or not user.trace.last_reply.strip() or not agent.trace.calls:
            how = user.trace.stop_reason if user.trace.truncated else "it had nothing to say"
            raise Failed(pb.FAILURE_KIND_MODEL, f"The simulated user broke off the talk: {how}.")
