"""The taskset of the stored runs. Opening them does not need it."""

import rollmesh as rm

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cmVkIHNxdWFyZQ=="}}


class Question(rm.Task):
    answer: str
    serial: int = 2**70  # more than a double or an int64 holds

    @rm.reward
    def correct(self, trace: rm.Trace) -> bool:
        trace.info["said"] = trace.last_reply
        return trace.last_reply == self.answer

    @rm.metric
    def turns(self, trace: rm.Trace) -> int:
        return len(trace.replies)


class Save(Question):
    @rm.tool
    def save(self, sandbox: rm.BlockingSandbox, text: str) -> str:
        sandbox.write("saved", text)
        return "Saved."


class Censored(Question):
    @rm.intercept
    def censor(self, response: rm.Response) -> str | None:
        return "Hello." if "darn" in response.message.content else None


@rm.taskset
def specimen():
    yield Save(id="tool", prompt="Save a 4.", answer="4", artifacts=["saved"])
    yield Censored(id="fork", prompt="Greet me.", follow_ups=["Again."], answer="Hi.")
    parts = [{"type": "text", "text": "Which colour?"}, IMAGE]
    yield Question(id="image", prompt=[{"role": "user", "content": parts}], answer="red")
    yield Question(id="failed", prompt="Refuse this.", answer="")
