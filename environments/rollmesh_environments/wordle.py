"""TextArena's Wordle: six guesses at a word of five letters."""

from collections.abc import Iterator

import rollmesh as rm
from rollmesh.ecosystems.textarena import Match, textarena

# The game takes the first word in square brackets, so a word tried in passing would count.
SYSTEM_PROMPT = "Think as you like, but put nothing in square brackets except your one guess."


class Wordle(Match):
    @rm.solution
    def secret_word(self) -> str:
        return f"[{self.new_game().state['secret_word']}]"


@rm.taskset
def wordle(split: str, hardcore: bool = False) -> Iterator[Wordle]:
    """Guess a word from coloured hints. `hardcore` draws it from the whole dictionary."""
    game = "Wordle-v0-hardcore" if hardcore else "Wordle-v0"
    for match in textarena(split, game, system_prompt=SYSTEM_PROMPT):
        yield Wordle(**dict(match))
