"""The work that every contender is given."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    name: str
    episodes: int
    concurrency: int
    commands: int = 0
    """Calls of `bash` in each episode."""
    tokens: bool = False
    """Whether the model is sent token ids, as in training, or messages."""
    is_held: bool = False
    """Whether the model answers only once every episode is waiting for it."""

    @property
    def script(self) -> str:
        return f"turns: {self.commands}" if self.commands else "echo: done"

    @property
    def turns(self) -> int:
        return self.commands + 1

    @property
    def model_calls(self) -> int:
        return self.episodes * self.turns

    @property
    def baseline(self) -> "Workload":
        """The least work that starts and loads all the same things."""
        name = f"{self.name}-baseline"
        return replace(self, name=name, episodes=1, commands=min(self.commands, 1))


W1 = Workload("w1", episodes=2048, concurrency=64)
W2 = Workload("w2", episodes=64, concurrency=32, commands=20)
W3 = Workload("w3", episodes=2, concurrency=2, commands=200, tokens=True)
WORKLOADS = {workload.name: workload for workload in (W1, W2, W3)}
