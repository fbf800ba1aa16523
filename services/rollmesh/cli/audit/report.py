"""What an audit found, as one JSON object and as text."""

import math
import textwrap
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rollmesh import v1 as pb
from rollmesh.cli.audit.findings import KINDS, CheckedNode, Findings, Token
from rollmesh.cli.terminal import harmless
from rollmesh.coordinator.loading import load_renderer
from rollmesh.core.errors import InputError
from rollmesh.core.settings import short_name

if TYPE_CHECKING:
    from rollmesh.policy.model import Model

Report = dict[str, Any]
Speller = Callable[[int], str | None]

MAX_PRINTED = 10
ROUNDING = 0.05  # a mean difference below this is typical of bfloat16 or 8-bit weights
_SAME_DTYPE = "Audit with the --dtype that the server uses"
_EXACT_LLAMACPP = "Start llama-server on a float32 file with -ctk f32 -ctv f32 -fa off"
_SKIPS = {
    "other_version": "of other policy versions",
    "other_model": "of seats that have another model",
    "image_url": "in samples with an image that is only a URL",
    "past_context": "in samples longer than the model's context",
}


def report_of(run: pb.Run, model: "Model", version: int, findings: Findings) -> Report:
    judged = findings.judged()
    comparisons = [node.under[kind] for node, kind in judged]
    wrong = [(node, kind) for node, kind in judged if node.under[kind].mismatched]
    tokens = sum(node.tokens for node in findings.nodes)
    spell = _speller(run.config.model) if wrong else lambda _: None
    report: Report = {
        "run": run.id,
        "passed": tokens > 0 and not wrong and not findings.unreadable,
        "model": model.name,
        "dtype": str(model.module.dtype).removeprefix("torch."),
        "policy_version": version,
        "tolerance": findings.tolerance,
        "episodes": len(findings.episodes),
        "nodes": len(judged),
        "tokens": tokens,
        "skipped_tokens": {reason: findings.skipped[reason] for reason in _SKIPS},
        "mismatched_tokens": sum(each.mismatched for each in comparisons),
        "mean_difference": sum(c.total_difference for c in comparisons) / (tokens or math.nan),
        "max_difference": max((c.worst.difference for c in comparisons), default=math.nan),
        "declared_kinds": sorted({_name(node.declared) for node in findings.nodes}),
        "fitting_kinds": list(map(_name, findings.fitting())),
        "mismatches": [_mismatch(node, kind, spell) for node, kind in wrong],
        "unreadable": list(map(asdict, findings.unreadable)),
    }
    return report | {"hint": _hint(report, run.config)}


def _mismatch(node: CheckedNode, kind: pb.LogprobKind, spell: Speller) -> Report:
    def token(each: Token | None) -> Report:
        assert each is not None
        return asdict(each) | {"text": spell(each.id)}

    comparison = node.under[kind]
    return {
        "episode": node.episode,
        "trace": node.trace,
        "node": node.node,
        "kind": _name(kind),
        "tokens": node.tokens,
        "mismatched_tokens": comparison.mismatched,
        "first": token(comparison.first),
        "worst": token(comparison.worst),
    }


def _speller(served: pb.Model) -> Speller:
    try:
        renderer = load_renderer(served)
    except InputError:  # its tokenizer was a folder on another machine
        return lambda _: None
    return lambda token_id: renderer.decode([token_id])


def _hint(report: Report, config: pb.RunConfig) -> str | None:
    sampling = config.sampling
    fitting, is_unknown = report["fitting_kinds"], "unknown" in report["declared_kinds"]
    if report["unreadable"]:
        return "A trainer's forward pass would fail too. Check the model, its memory and processor."
    if not report["tokens"]:
        return "Nothing could be checked, so nothing is proved."
    is_penalised = sampling.presence_penalty or sampling.frequency_penalty
    is_penalised = is_penalised or sampling.repetition_penalty not in (0, 1)
    if is_unknown and is_penalised and not fitting:
        return "The logprobs may include the run's penalties, which no kind describes. Drop those."
    if fitting and (is_unknown or not report["passed"]):
        return _kind_hint(report)
    if report["passed"]:
        return None
    if 2 * len(report["mismatches"]) <= report["nodes"] and _is_far_off(report):
        return (
            "Most nodes agree, so the weights look right. Suspect a changed token or logprob, at "
            "or before the first mismatch, or weights that changed without a new policy version."
        )
    if report["mean_difference"] < ROUNDING and not _is_far_off(report):
        remedy = _EXACT_LLAMACPP if config.model.engine == "llamacpp" else _SAME_DTYPE
        return (
            f"The differences are small, as from another dtype or from quantisation. {remedy}, "
            "or decide what --tolerance your trainer can bear."
        )
    return (
        "Suspect other weights (see -m and --policy-version), coarse quantisation, sampling "
        "settings that the server did not follow, or a changed token before the first mismatch."
    )


def _is_far_off(report: Report) -> bool:
    return bool(report["max_difference"] > 1)


def _kind_hint(report: Report) -> str:
    declared, fitting = " and ".join(report["declared_kinds"]), report["fitting_kinds"]
    found = f"The logprobs are marked {declared}, and fit {' and '.join(fitting)}."
    if len(fitting) == 1:
        return f"{found} Set model.logprob_kind={fitting[0]} for this server."
    run_with = "temperature 0.7 and top_p 0.9" if len(fitting) == len(KINDS) else "top_p 0.9"
    return f"{found} Set model.logprob_kind to the server's; a run with {run_with} tells which."


def report_text(report: Report) -> str:
    rows = []
    for each in report["mismatches"][:MAX_PRINTED]:
        where = f"episode {each['episode']}, trace {each['trace']}, node {each['node']}"
        count = f"{each['mismatched_tokens']:,} of {each['tokens']:,} tokens, as {each['kind']}"
        rows += [("mismatch", f"{where}: {count}")]
        rows += [(f"  {which}", _token_text(each[which])) for which in ("first", "worst")]
    if (more := len(report["mismatches"]) - MAX_PRINTED) > 0:
        rows += [("mismatch", f"{more:,} more nodes, which --json lists")]
    for each in report["unreadable"][:MAX_PRINTED]:
        rows += [("unreadable", f"episode {each['episode']}, trace {each['trace']}")]
        rows += [("", each["error"])]
    counts = (f"{name} {report[name]:,}" for name in ("episodes", "nodes", "tokens"))
    rows += [
        ("run", f"{report['run']}, policy version {report['policy_version']}"),
        ("model", f"{report['model']} in {report['dtype']}"),
        ("checked", ", ".join(counts)),
        *(
            ("skipped", f"{n:,} tokens {_SKIPS[k]}")
            for k, n in report["skipped_tokens"].items()
            if n
        ),
    ]
    if report["tokens"]:
        mean, largest = report["mean_difference"], report["max_difference"]
        rows += [("difference", f"mean {mean:.2g}, largest {largest:.2g}")]
    counted = f"{report['mismatched_tokens']:,} of {report['tokens']:,} checked tokens"
    over = f"{counted} differ by more than {report['tolerance']:g}"
    over += f", and {n:,} samples are unreadable" if (n := len(report["unreadable"])) else ""
    rows += [("passed" if report["passed"] else "FAILED", over)]
    hint = textwrap.wrap(report["hint"] or "", 88)
    rows += [("" if index else "hint", line) for index, line in enumerate(hint)]
    return "\n".join(f"{label:<12}{harmless(text)}".rstrip() for label, text in rows)


def _token_text(token: Report) -> str:
    text = "" if token["text"] is None else f" {token['text']!r}"
    values = f"stored {token['stored']:.4f}, recomputed {token['recomputed']:.4f}"
    return f"position {token['position']}, id {token['id']}{text}: {values}"


def _name(kind: pb.LogprobKind) -> str:
    return short_name(pb.LogprobKind, kind if kind in KINDS else pb.LOGPROB_KIND_UNKNOWN)
