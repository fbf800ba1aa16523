"""What a person sees of an evaluation: its progress, and then its summary."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rollmesh.cli.summary import Summary
from rollmesh.cli.terminal import harmless

PLAIN_INTERVAL_SECONDS = 15.0
_USAGE = "prompt {prompt_tokens:,}, completion {completion_tokens:,}, in {calls:,} calls"


@contextmanager
def showing_progress(summary: Summary, expected: int) -> Iterator[Callable[[], None]]:
    """On standard error. Gives the function to call after each event."""
    if not sys.stderr.isatty():
        yield _plain_progress(summary)
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        bar = display.add_task("", total=expected or None)
        yield lambda: display.update(
            bar,
            completed=summary.statuses.total(),
            total=summary.submitted if summary.all_submitted else expected or None,
            description=_status(summary),
        )


def summary_text(figures: Mapping[str, Any]) -> str:
    counts = ("scored", "failed", "cancelled")
    rows = [
        ("run", f"{figures['run']} in {figures['output']}"),
        (
            "episodes",
            ", ".join(f"{figures[n]:,} {n}" for n in counts if figures[n] or n == "scored"),
        ),
    ]
    if (mean := figures["reward_mean"]) is not None:
        error = figures["reward_stderr"]
        usage, judge = figures["usage"], figures["judge_usage"]
        rows += [
            (
                "reward",
                f"{mean:.3f}" + ("" if error is None else f" ± {error:.3f} (standard error)"),
            ),
            ("pass@k", _pairs({f"@{k}": value for k, value in figures["pass_at"].items()}, ".3f")),
            ("mix", _rewards_of(figures["mix"])),
            ("seats", _rewards_of(figures["seats"]) * (len(figures["seats"]) > 1)),
            ("rewards", _pairs(figures["rewards"], ".3f")),
            ("metrics", _pairs(figures["metrics"], ".3f")),
            ("stopped", _pairs(figures["stop_reasons"], ",")),
            ("tokens", _USAGE.format_map(usage)),
            ("judge", _USAGE.format_map(judge) * bool(judge["calls"])),
            ("seconds", f"{_pairs(figures['mean_seconds'], '.2f')} (mean per episode)"),
        ]
    if "rescoring" in figures:
        before, kept = figures["earlier_reward_mean"], figures["kept_scores"]
        rows += [
            ("before", "no reward" if before is None else f"reward {before:.3f}, still stored"),
            ("kept", f"{kept:,} scores that cannot be computed from what is stored" * bool(kept)),
        ]
    for warning in figures["warnings"]:
        count = f"{warning['count']:,} scored with {warning['kind']}"
        rows += [("warning", count), ("", f"{warning['episode']}: {warning['message']}")]
    for failure in figures["failures"]:
        cause = f"{failure['count']:,} of kind {failure['kind']}, in {failure['phase']}"
        rows += [("failed", cause), ("", f"{failure['episode']}: {failure['message']}")]
    return labelled(rows)


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    """Those with no text are left out."""
    return "\n".join(f"{label:<10}{harmless(text)}" for label, text in rows if text)


def _pairs(values: Mapping[str, float], format: str) -> str:
    return ", ".join(f"{name} {value:{format}}" for name, value in values.items())


def _rewards_of(parts: Mapping[str, Any]) -> str:
    return _pairs({name: part["reward_mean"] for name, part in parts.items()}, ".3f")


def _status(summary: Summary) -> str:
    mean, failed = summary.reward.value, summary.statuses["failed"]
    return ("" if mean is None else f"reward {mean:.3f}") + (f"  failed {failed}" if failed else "")


def _plain_progress(summary: Summary) -> Callable[[], None]:
    last = time.monotonic()

    def update() -> None:
        nonlocal last
        if time.monotonic() - last > PLAIN_INTERVAL_SECONDS:
            last = time.monotonic()
            print(f"{summary.statuses.total():,} episodes  {_status(summary)}", file=sys.stderr)

    return update
