"""`rollmesh show`."""

import functools
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from rollmesh import v1 as pb
from rollmesh.cli.stored import StoredEpisode, StoredRun, open_run
from rollmesh.cli.terminal import harmless
from rollmesh.coordinator.loading import load_renderer
from rollmesh.coordinator.rendering.base import Renderer
from rollmesh.core.errors import InputError
from rollmesh.core.groups import ending_of
from rollmesh.core.ids import group_of
from rollmesh.core.messages import Part, parts_of
from rollmesh.core.samples import flatten
from rollmesh.core.settings import short_name
from rollmesh.core.specs import split_artifact
from rollmesh.core.trace import Trace
from rollmesh.guest import archives

_ROLE_STYLES = {"system": "magenta", "user": "blue", "assistant": "green", "tool": "yellow"}

Facts = list[tuple[str, str]]


def show(
    store: str,
    run_id: str | None,
    id: str | None,
    count: int,
    status: str | None,
    *,
    tokens: bool,
    artifacts: Path | None,
) -> None:
    console = Console(highlight=False)
    with open_run(store, run_id) as stored:
        if tokens:
            stored.require_tokens()
        renderer_of = functools.cache(lambda seat: load_renderer(stored.model_of(seat)))
        for episode in map(stored.episode, _choose(stored, id, count, status)):
            name, traces = episode.event.episode_id, episode.ended.traces
            alone = _facts(traces[0]) if len(traces) == 1 else []
            console.rule(Text(f"episode {name}"), align="left")
            console.print(_labelled(_overview(episode) + alone))
            for trace in traces:
                if len(traces) > 1:
                    console.print("", _labelled(_heading(trace) + _facts(trace)), sep="")
                console.print("", _transcript(trace), sep="")
                if tokens and trace.trainable and stored.model_of(trace.seat).renderer:
                    console.print(Group(*_samples(trace, renderer_of(trace.seat))))
                if artifacts:
                    place = artifacts / name.replace("/", "_")
                    _save_artifacts(stored, trace, place / str(trace.id) if traces[1:] else place)


def _save_artifacts(stored: StoredRun, trace: pb.Trace, folder: Path) -> None:
    for artifact in (each for each in trace.artifacts if each.HasField("archive")):
        place = folder / split_artifact(artifact.path)[0].lstrip("/")
        with tempfile.TemporaryFile() as archive:
            archive.writelines(stored.reader.blob(artifact.archive.sha256))
            archive.seek(0)
            try:
                archives.unpack(archive, str(place))
            except OSError as error:
                raise InputError(f"Cannot write to {place}: {error.strerror}.") from None
        print(harmless(f"Saved {artifact.path} in {place}"))


def _choose(stored: StoredRun, id: str | None, count: int, status: str | None) -> list[pb.Event]:
    endings = stored.endings()
    if status:
        endings = (e for e in endings if short_name(pb.Status, ending_of(e).status) == status)
    if id is None:
        chosen = list(itertools.islice(endings, count))
    else:
        chosen = stored.reader.events_of(stored.run.id, group_of(id), id, ["episode_ended"])
        chosen = chosen or [e for e in endings if id in (e.group_id, ending_of(e).task_key)]
    if not chosen:
        named = f" with the id {id!r}" if id else ""
        raise InputError(f"The run has no {status or 'finished'} episode{named}.")
    return chosen


def _overview(episode: StoredEpisode) -> Facts:
    ended = episode.ended
    rows = [("task", ended.task_key), ("status", _outcome(ended))]
    if ended.HasField("failure"):
        failure = ended.failure
        kind, phase = short_name(pb.FailureKind, failure.kind), short_name(pb.Phase, failure.phase)
        rows.append(("failure", f"{kind}, in {phase}: {failure.message}"))
    if episode.event.attempt > 1:
        rows.append(("attempts", str(episode.event.attempt)))
    return rows + [("earlier", _outcome(earlier)) for earlier in episode.earlier]


def _heading(trace: pb.Trace) -> Facts:
    who = f"{trace.id}, in the seat {trace.seat}" + " (not trainable)" * (not trace.trainable)
    return [("trace", who + f", reward {trace.reward:g}" * trace.HasField("reward"))]


def _facts(trace: pb.Trace) -> Facts:
    rows = [("stopped", trace.stop_reason + " (truncated)" * trace.truncated)]
    rows *= bool(trace.stop_reason)
    rows += [("agent", trace.agent_error)] * bool(trace.agent_error)
    rows += [("answer", trace.answer[:4000])] * trace.HasField("answer")
    rows += [("judge", f"{c.hook}: {c.reply.content[:500]}") for c in trace.judge_calls]
    rows += [(_kind(score), _score(score)) for score in trace.scores]
    rows += [("artifact", _artifact(artifact)) for artifact in trace.artifacts]
    info = Trace(trace).info
    patch = info.pop("patch") if isinstance(info.get("patch"), str) else ""
    rows += [("info", json.dumps(info, ensure_ascii=False)[:2000])] * bool(info)
    return rows + [("patch", patch[:4000])] * bool(patch)


def _labelled(facts: Facts) -> Table:
    return _grid((Text(label, "dim"), Text(harmless(value))) for label, value in facts)


def _outcome(ended: pb.EpisodeEnded) -> str:
    reward = f", reward {ended.reward:g}" * ended.HasField("reward")
    return short_name(pb.Status, ended.status) + reward


def _artifact(artifact: pb.Artifact) -> str:
    state = artifact.error or ("stored" if artifact.HasField("archive") else "missing")
    return f"{artifact.path}: {state}" + f", less {', '.join(artifact.skipped)}" * bool(
        artifact.skipped
    )


def _kind(score: pb.Score) -> str:
    return "reward" if score.HasField("weight") else "metric"


def _score(score: pb.Score) -> str:
    text = f"{score.name} = {score.value:g}" if score.HasField("value") else f"{score.name} failed"
    if score.HasField("weight") and score.weight != 1:
        text += f" (weight {score.weight:g})"
    return text + " (the floor)" * score.floored + (f": {score.error}" if score.error else "")


def _transcript(trace: pb.Trace) -> Table:
    rows = []
    for node in trace.nodes:
        if node.parent != node.id - 1:
            start = f"after message {node.parent}" if node.parent else "from the start"
            rows.append((Text("fork", "red"), Text(f"{start}: {short_name(pb.Fork, node.fork)}")))
        role = node.message.role
        label = f"{node.id} {role}" + "\n(replayed)" * node.replayed
        rows.append((Text(label, _ROLE_STYLES.get(role, "")), _body(node.message)))
        rows += [_intervention(each) for each in trace.interventions if each.node == node.id]
    rows += [(Text(f"unanswered {m.role}", "dim"), _body(m)) for m in trace.unanswered]
    rows += [_intervention(each) for each in trace.interventions if not each.node]
    return _grid(rows)


def _intervention(made: pb.Intervention) -> tuple[Text, Text]:
    """With whichever side of it the transcript does not show."""
    text = Text(harmless(f"by {made.hook}"))
    if made.kind == pb.INTERVENTION_KIND_REWRITE:
        text += Text(". The agent sent:\n") + _body(made.before)
    elif made.kind == pb.INTERVENTION_KIND_REPLACE:
        text += Text(". The agent got:\n") + _body(made.after)
    return Text(short_name(pb.InterventionKind, made.kind), "red"), text


def _body(message: pb.Message) -> Text:
    lines = [Text(harmless(f"thinking: {message.reasoning}"), "dim italic")] * bool(
        message.reasoning
    )
    lines += map(_part, parts_of(message))
    lines += [Text(harmless(f"{c.name}({c.arguments})"), "cyan") for c in message.tool_calls]
    return Text("\n").join(lines)


def _part(part: Part) -> Text:
    if isinstance(part, str):
        return Text(harmless(part))
    return Text(harmless(f"[{part.url or f'{part.media_type}, {len(part.data):,} bytes'}]"), "dim")


def _samples(trace: pb.Trace, renderer: Renderer) -> Iterator[RenderableType]:
    for number, sample in enumerate(flatten(trace, pb.Sample()), 1):
        counts = f"{len(sample.token_ids)} tokens, {sum(sample.mask)} trained"
        yield Text(f"\nsample {number}: {counts}", "bold")
        rows = []
        for span in sample.spans:
            for trained, run in itertools.groupby(
                range(span.start, span.end), sample.mask.__getitem__
            ):
                positions = list(run)
                label = f"{positions[0]}-{positions[-1]} {'trained' if trained else span.role}"
                rows.append(
                    (
                        Text(label, "green" if trained else "dim"),
                        _tokens(sample, positions, renderer),
                    )
                )
        yield _grid(rows)


def _tokens(sample: pb.Sample, positions: Sequence[int], renderer: Renderer) -> Text:
    def token(position: int) -> Text:
        is_body = not sample.is_content or sample.is_content[position]
        style = "black on green" if sample.mask[position] else "" if is_body else "dim"
        text = renderer.decode([sample.token_ids[position]]).replace("\n", "\\n")
        return Text(harmless(text), style)

    return Text.assemble(("│", "dim")).join(map(token, positions))


def _grid(rows: Iterable[tuple[Text, Text]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table
