"""A task with a tool, simple enough for a tiny model to be taught in seconds."""

import rollmesh as rm

CONTENTS = ("one", "two")


class Box(rm.Task):
    inside: str

    @rm.tool
    def peek(self) -> str:
        """Look."""
        return self.inside

    @rm.reward
    def named(self, trace):
        return trace.last_reply == self.inside


class Sealed(Box):
    @rm.stop
    def sealed(self, request: rm.Request):
        return True


@rm.taskset
def boxes():
    for prompt in ("What is it?", "hello, What is it?"):
        yield from (Box(prompt=prompt, inside=inside) for inside in CONTENTS)
