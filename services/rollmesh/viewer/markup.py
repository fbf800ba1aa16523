"""The templates, and how they write values. Everything is escaped, and nothing is marked safe."""

import json
import time
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

import jinja2

from rollmesh import v1 as pb
from rollmesh.coordinator.store.books import is_idle
from rollmesh.core.messages import parse_arguments, parts_of
from rollmesh.core.settings import flatten, short_name
from rollmesh.core.trace import final_path
from rollmesh.viewer.figures import BINS

_NOTHING = "\N{EN DASH}"
_FOLD_CHARS, _FOLD_LINES = 2400, 30
_FORKS: dict[int, str] = {
    pb.FORK_HISTORY: "the agent sent other history",
    pb.FORK_TOOLS: "the agent offered other tools",
    pb.FORK_TEMPLATE: "the chat template wrote the history differently",
    pb.FORK_RESAMPLED: "the model answered the same prompt again",
    pb.FORK_REPLACED: "a hook replaced the reply",
}


def render(template: str, /, **context: Any) -> bytes:
    html = _TEMPLATES.get_template(f"{template}.html").render(context)
    return html.encode(errors="backslashreplace")  # JSON can spell half of a character


def url(page: str, /, **parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"{page}?{urlencode(given)}" if given else page


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return _NOTHING
    is_plain = value == 0 or 0.001 <= abs(value) < 1e9
    sign = sign if value else ""
    return f"{value + 0.0:{sign},.3f}".rstrip("0").rstrip(".") if is_plain else f"{value:{sign}.2g}"


def count(value: int | None, noun: str = "") -> str:
    if value is None:
        return _NOTHING
    return f"{value:,} {noun}{'s' * (value != 1)}" if noun else f"{value:,}"


def seconds(value: float | None) -> str:
    if value is None:
        return _NOTHING
    if value < 1:
        return f"{value * 1000:.0f} ms"
    return f"{value:.1f} s" if value < 120 else f"{value / 60:,.1f} min"


def fold(text: str) -> tuple[str, str]:
    """The start of a long text, and the rest. No fold hides only a little."""
    head = "".join(text[:_FOLD_CHARS].splitlines(keepends=True)[:_FOLD_LINES])
    return (head, text[len(head) :]) if len(text) > len(head) * 1.2 else (text, "")


def fields(text: str) -> dict[str, str] | None:
    """A JSON object's values, with strings as themselves so that code in them is readable."""
    try:
        return {name: as_text(value) for name, value in parse_arguments(text).items()}
    except ValueError:
        return None


def as_text(value: object) -> str:
    if value is None:
        return _NOTHING
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def state(run: pb.Run) -> str:
    return "paused" if run.paused else "idle" if is_idle(run) else "running"


def title(run: pb.Run) -> str:
    """With the source, or every data file and every Harbor folder would have the same."""
    if run.config.mix:
        return " + ".join(sorted(run.config.mix))
    taskset = run.config.taskset
    names = taskset.id, json.loads(taskset.settings_json or "{}").get("source")
    return ":".join(PurePath(name).name for name in names if name and isinstance(name, str))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rollmesh.viewer"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(url=url, pb=pb, BINS=BINS)
_TEMPLATES.filters.update(
    {each.__name__: each for each in (number, count, seconds, fold, fields, as_text, state)},
    run_title=title,
    parts=parts_of,
    settings=flatten,
    final_path=final_path,
    named=lambda value, enum: short_name(enum, value),
    fork_cause=lambda fork: _FORKS.get(fork, short_name(pb.Fork, fork)),
    given=lambda message, name: getattr(message, name) if message.HasField(name) else None,
    date=lambda at: time.strftime("%Y-%m-%d %H:%M", time.localtime(at)),
)
