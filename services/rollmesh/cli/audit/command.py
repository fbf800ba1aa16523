"""Choosing what to check, and checking it."""

import itertools
import math
import sys
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import orjson
from rich.console import Console

from rollmesh import v1 as pb
from rollmesh.cli.audit.findings import Findings
from rollmesh.cli.audit.report import report_of, report_text
from rollmesh.cli.stored import StoredRun, open_run
from rollmesh.coordinator.loading import LOCAL
from rollmesh.core.errors import InputError, explain, require
from rollmesh.core.groups import summary_of, versions_of

if TYPE_CHECKING:
    from rollmesh.policy.model import Model


@dataclass(frozen=True)
class Options:
    model: str | None
    tolerance: float
    episodes: int | None
    policy_version: int | None
    device: str
    dtype: str


def audit(store: str, run_id: str | None, options: Options, *, as_json: bool) -> int:
    """Returns the exit code."""
    if not 0 <= options.tolerance < math.inf:
        raise InputError("--tolerance is a difference of logprobs: a number from 0 up.")
    with open_run(store, run_id) as stored:
        version = _version(stored, options.policy_version)
        model = _load(stored.run.config.model, options)
        findings = _check(stored, model, version, options)
    report = report_of(stored.run, model, version, findings)
    print(orjson.dumps(report).decode() if as_json else report_text(report))
    return 0 if report["passed"] else 1


def _version(stored: StoredRun, chosen: int | None) -> int:
    if stored.run.config.model.engine == "replay":
        raise InputError("The run replays transcripts, which have no logprobs to audit.")
    stored.require_tokens()
    groups = (summary_of(end) for end in stored.endings("group_ended"))
    versions = [v for group in groups if not group.stale for v in versions_of(group.episodes)]
    if not versions:
        raise InputError("The run has no samples: no finished group has a scored reply.")
    return min(versions) if chosen is None else chosen


def _load(served: pb.Model, options: Options) -> "Model":
    for package in ("torch", "transformers", "PIL"):
        require(package, "local")
    from rollmesh.policy.loading import load

    own = served.name if served.name.startswith(LOCAL) else served.tokenizer or served.name
    try:
        return load((options.model or own).removeprefix(LOCAL), options.device, options.dtype)
    except InputError as error:
        advice = "" if options.model else " Name the run's weights with -m."
        raise InputError(f"{error}{advice}") from error


def _check(stored: StoredRun, model: "Model", version: int, options: Options) -> Findings:
    from rollmesh.policy.recompute import Recomputer

    findings, recomputer = Findings(options.tolerance), Recomputer(model, options.tolerance)
    with Console(file=sys.stderr).status("") as status:
        for _, sample in stored.samples():
            episodes = findings.episodes
            if len(episodes) == options.episodes and sample.episode_id not in episodes:
                break
            if stored.model_of(sample.seat) != stored.run.config.model:
                findings.skipped["other_model"] += sum(sample.mask)
                continue
            if not (spans := _comparable(sample, model, version, findings.skipped)):
                continue
            status.update(f"{len(episodes):,} episodes checked")
            images = [stored.reader.read_blob(image.blob.sha256) for image in sample.images]
            try:
                findings.add(sample, spans, recomputer.logprobs(sample, spans, images))
            except (InputError, RuntimeError, ValueError) as error:  # as it would in a trainer
                findings.add_unreadable(sample, explain(error).partition("\n")[0])
    return findings


def _comparable(
    sample: pb.Sample, model: "Model", version: int, skipped: Counter[str]
) -> list[pb.SampledSpan]:
    """Counts the tokens of its other spans in `skipped`."""
    largest = max(itertools.chain(sample.token_ids, sample.kept.token_ids))
    if largest >= model.vocabulary_size:
        raise InputError(
            f"Episode {sample.episode_id} has the token {largest}, but {model.name} has only "
            f"{model.vocabulary_size:,}. Name the run's own model with -m."
        )
    spans = []
    for span in sample.sampled_spans:
        if span.policy_version != version:
            skipped["other_version"] += span.end - span.start
        elif any(image.url for image in sample.images):
            skipped["image_url"] += span.end - span.start
        elif len(sample.token_ids) > (model.context_length or math.inf):
            skipped["past_context"] += span.end - span.start
        elif span.end > span.start:
            spans.append(span)
    return spans
