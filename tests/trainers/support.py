import re
from pathlib import Path

from rollmesh.testing import Answer

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "clients/python/examples"
BOXES = str(Path(__file__).with_name("boxes.py"))
PEEK = Answer(tool_calls=[("peek", "{}")])


def peeking(call):
    """Looks in the box, and says what it saw."""
    return re.search("one|two", call.messages[-1][1])[0] if call.turn else PEEK
