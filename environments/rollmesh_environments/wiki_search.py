"""Questions about a corpus, with a search index that episodes share, and a judge."""

import json
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pydantic

import rollmesh as rm
from rollmesh import grading
from rollmesh.core.errors import require

DATASET = "hf:rag-datasets/rag-mini-wikipedia"
SYSTEM_PROMPT = "Search the wiki for the answer to the question, and then reply in one sentence."


class Wiki(rm.Toolset):
    passages: str
    _index: sqlite3.Connection = pydantic.PrivateAttr()

    def setup(self) -> None:
        """Runs once in each worker process, however many episodes it plays."""
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        self._index.execute("CREATE VIRTUAL TABLE wiki USING fts5(passage, tokenize=porter)")
        self._index.executemany("INSERT INTO wiki VALUES (?)", read(self.passages, "passage"))

    @rm.tool
    async def search(
        self, query: str, limit: Annotated[int, pydantic.Field(ge=1, le=20)] = 5
    ) -> str:
        """The passages that best match some keywords."""
        # Quoted, so that no word is taken for one of SQLite's operators.
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)[:50]) or '""'
        best = "SELECT passage FROM wiki(?) ORDER BY rank, rowid LIMIT ?"
        found = [passage for (passage,) in self._index.execute(best, (words, limit))]
        return "\n\n".join(found) or "No passage has any of those words."


class Question(rm.Task):
    answer: str
    wiki: Wiki

    @rm.reward
    async def correct(self, trace: rm.Trace, judge: rm.Judge) -> bool:
        return await grading.matches_reference(judge, trace, self.answer)

    @rm.solution
    async def known(self) -> str:
        return self.answer


def read(source: str, *columns: str) -> Iterator[list[Any]]:
    """Some columns of a JSON Lines file, or of a Hugging Face dataset as hf:NAME:CONFIG:SPLIT."""
    if dataset := re.fullmatch(r"hf:(.+):(.+):(.+)", source):
        name, config, split = dataset.groups()
        rows = require("datasets", "data").load_dataset(name, config, split=split)
    elif Path(source).is_file():
        rows = json_lines(source)
    else:
        raise rm.InputError(f"{source} is neither a JSON Lines file nor hf:NAME:CONFIG:SPLIT.")
    for number, row in enumerate(rows, 1):
        if missing := [column for column in columns if row.get(column) is None]:
            raise rm.InputError(f"{source}: row {number} has no {missing[0]!r}.")
        yield [str(row[column]) for column in columns]


def json_lines(file: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(Path(file).read_bytes().splitlines(), 1):
        try:
            yield from [dict(json.loads(line))] if line.strip() else []
        except (TypeError, ValueError) as error:
            raise rm.InputError(
                f"{file}:{number}: a line must be one JSON object. {error}"
            ) from None


@rm.taskset
def wiki_search(
    passages: str = f"{DATASET}:text-corpus:passages",
    questions: str = f"{DATASET}:question-answer:test",
) -> Iterator[Question]:
    """Search a corpus to answer a question. It needs a judge: --set judge.name=MODEL."""
    wiki = Wiki(passages=passages)
    for question, answer in read(questions, "question", "answer"):
        yield Question(prompt=question, system_prompt=SYSTEM_PROMPT, answer=answer, wiki=wiki)
