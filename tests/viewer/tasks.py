"""Tasks that put the prompt's last line into every place that the viewer shows."""

import rollmesh as rm


class Graded(rm.Task):
    """The model says the prompt, which is its reward. Any other word is an error."""

    @rm.reward
    def said(self, trace: rm.Trace) -> float:
        return float(trace.last_reply)


class Everything(rm.Task):
    text: str

    @rm.tool
    def look(self, at: str) -> str:
        """Looks."""
        return f"seen {at}"

    @rm.intercept
    def shout(self, request: rm.Request) -> None:
        for message in request.new:
            if message.role == "tool":
                message.content = message.content.replace("seen", "SEEN")

    @rm.intercept
    def soften(self, response: rm.Response) -> str | None:
        return f"softened {self.text}" if response.message.content.startswith("rude") else None

    def finalize(self, trace: rm.Trace) -> None:
        trace.info["patch"] = f"--- a/f\n+++ b/f\n@@ -1 +1 @@\n-old\n+{self.text}\n"
        trace.info[self.text] = self.text

    @rm.reward(weight=0.5)
    async def judged(self, trace: rm.Trace, judge: rm.Judge) -> bool:
        return self.text in await judge.ask(f"verdict {self.text}")

    @rm.metric
    def broken(self) -> float:
        raise ValueError(self.text)


class Duel(rm.Task):
    seats: dict[str, rm.Seat] = {"left": rm.Seat(), "right": rm.Seat()}

    async def play(self, agents: rm.Agents) -> None:
        for seat, reward in (("left", 1), ("right", -1)):
            trace = await agents[seat].run(rm.Task(prompt=f"I am {seat}"))
            trace.record_reward("won", reward)


@rm.taskset
def tasks():
    yield Graded(prompt="1")
