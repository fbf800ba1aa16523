"""The commands and their flags. Each imports its work only when it runs, so `--help` is quick."""

import enum
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Run any agent, in any sandbox, against any model, and get scored, token-exact traces.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Store = Annotated[str, Argument(metavar="DIR", help="What `eval -o` or `serve --store` wrote.")]
RunId = Annotated[str | None, Option("--run", metavar="ID", help="Which run, if DIR has several.")]
PassReward = Annotated[float, Option(help="The reward that pass@k counts as a pass.")]
Server = Annotated[str | None, Option(metavar="ADDRESS", help="Use a running coordinator.")]
AsJson = Annotated[bool, Option("--json", help="Print the summary as one object.")]
Device = Annotated[str, Option(help="For the model: cpu, cuda, cuda:1 ...")]
Dtype = Annotated[str, Option(help="For the model: float32, bfloat16 ...")]
Texts = list[str] | None  # flags are lists so that giving one twice can be refused
Taskset = Annotated[
    str | None,
    Argument(
        metavar="TASKSET",
        help="An installed id, ID:SOURCE, git+URL, a .py file, a data file or a Harbor folder.",
    ),
]
Harness = Annotated[Texts, Option(metavar="ID", help="chat (default), bash, codex ... or a file.")]
Runtime = Annotated[
    Texts, Option(metavar="ID", help="docker, bwrap or subprocess. Default: what fits.")
]
Tasks = Annotated[Texts, Option("-n", "--tasks", metavar="N", help="Default: all.")]
Concurrency = Annotated[
    Texts, Option("-c", "--concurrency", metavar="N", help="Episodes at once. Default 64.")
]
Config = Annotated[list[Path] | None, Option(metavar="FILE.toml", help="A file of settings.")]
Assignments = Annotated[
    Texts, Option("--set", metavar="KEY=VALUE", help="Any setting, such as limits.turns=5.")
]


class Format(enum.StrEnum):
    episodes = "episodes"
    samples = "samples"
    sft = "sft"
    atif = "atif"


class Status(enum.StrEnum):
    scored = "scored"
    failed = "failed"
    cancelled = "cancelled"


@app.command("eval")
def evaluate(
    taskset: Taskset = None,
    model: Annotated[
        Texts, Option("-m", "--model", metavar="MODEL", help="Its name, or local:HF_NAME.")
    ] = None,
    base_url: Annotated[
        Texts, Option(metavar="URL", help="The model server, ending in /v1. May be repeated.")
    ] = None,
    engine: Annotated[
        Texts, Option(metavar="ID", help="chat (default), vllm, sglang ... See `rollmesh list`.")
    ] = None,
    tokenizer: Annotated[
        Texts, Option(metavar="NAME_OR_DIR", help="For a token engine. Default: the model's name.")
    ] = None,
    chat_template: Annotated[
        Texts, Option(metavar="FILE", help="A Jinja template, in place of the tokenizer's.")
    ] = None,
    harness: Harness = None,
    runtime: Runtime = None,
    play: Annotated[
        Texts, Option(metavar="ID", help="best-of-n, simulated-user ... or a file.")
    ] = None,
    tasks: Tasks = None,
    group_size: Annotated[
        Texts, Option("-r", "--group-size", metavar="N", help="Episodes for each task. Default 1.")
    ] = None,
    concurrency: Concurrency = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Default: runs/RUN_ID.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    pass_reward: PassReward = 1.0,
    server: Server = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in DIR.")] = False,
    as_json: AsJson = False,
) -> None:
    """Evaluate a model on a taskset. Exits with 0 if every episode was scored, and 1 if not."""
    from rollmesh.cli import evaluate, options

    given = options.gather(
        config or [],
        assignments or [],
        {
            ("TASKSET", "taskset.id"): [taskset] if taskset else None,
            ("-m", "model.name"): model,
            ("--base-url", "model.endpoints"): [base_url] if base_url else None,
            ("--engine", "model.engine"): engine,
            ("--tokenizer", "model.tokenizer"): tokenizer,
            ("--chat-template", "model.chat_template"): chat_template,
            ("--harness", "harness.id"): harness,
            ("--runtime", "runtime.id"): runtime,
            ("--play", "play.id"): play,
            ("-n", "feed.tasks"): tasks,
            ("-r", "feed.group_size"): group_size,
            ("-c", "concurrency"): concurrency,
        },
    )
    job = evaluate.plan(given, output, server, resume=resume)
    raise typer.Exit(evaluate.evaluate(job, pass_reward, as_json=as_json))


@app.command()
def init(folder: Annotated[Path, Argument(metavar="NAME", help="Such as word-games.")]) -> None:
    """Write a new taskset's package, with its test, into the folder NAME."""
    from rollmesh.cli import init

    init.init(folder)


@app.command()
def validate(
    taskset: Taskset = None,
    harness: Harness = None,
    runtime: Runtime = None,
    tasks: Tasks = None,
    concurrency: Concurrency = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Keep the episodes here.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    pass_reward: Annotated[
        float | None, Option(help="Full marks. Default: the sum of a task's weights.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """With no model, check that a task's solution earns full marks, and doing nothing does not."""
    from rollmesh.cli import options, validate

    given = options.gather(
        config or [],
        assignments or [],
        {
            ("TASKSET", "taskset.id"): [taskset] if taskset else None,
            ("--harness", "harness.id"): harness,
            ("--runtime", "runtime.id"): runtime,
            ("-n", "feed.tasks"): tasks,
            ("-c", "concurrency"): concurrency,
        },
    )
    raise typer.Exit(validate.validate(given, output, pass_reward, as_json=as_json))


@app.command()
def serve(
    services: Annotated[
        Texts,
        Argument(
            metavar="[SERVICE]...",
            help="coordinator, runtime, harness, taskset and scoring (the default), or policy.",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="HOST:PORT or unix:PATH. Default 127.0.0.1:7400."),
    ] = None,
    store: Annotated[
        str,
        Option(
            metavar="DIR", envvar="ROLLMESH_STORE", help="For the event log; or postgresql://..."
        ),
    ] = "runs/server",
    gateway: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="For agents' HTTP. Default: any port of --listen's host."),
    ] = None,
    gateway_host: Annotated[
        str | None, Option(metavar="NAME", help="The gateway's host, as others reach it.")
    ] = None,
    tls_cert: Annotated[str | None, Option(metavar="FILE", help="Serve with TLS.")] = None,
    tls_key: Annotated[str | None, Option(metavar="FILE", help="The certificate's key.")] = None,
    taskset: Annotated[Texts, Option(metavar="ADDRESS", help="A replica elsewhere.")] = None,
    harness: Annotated[Texts, Option(metavar="ADDRESS", help="A replica elsewhere.")] = None,
    scoring: Annotated[Texts, Option(metavar="ADDRESS", help="A replica elsewhere.")] = None,
    runtime: Annotated[Texts, Option(metavar="ADDRESS", help="A replica elsewhere.")] = None,
    policy: Annotated[
        str | None, Option(metavar="ADDRESS", help="The service for local: models, if elsewhere.")
    ] = None,
    model: Annotated[
        str | None, Option("-m", "--model", metavar="local:NAME", help="Also serve this model.")
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    max_batch: Annotated[int, Option(min=1, help="The model's requests at once.")] = 32,
    workers: Annotated[int, Option(min=1, help="Processes that episodes share.")] = 1,
    max_workers: Annotated[int, Option(min=1, help="Counting those that one job has.")] = 32,
    capacity: Annotated[int | None, Option(min=1, help="A replica's jobs or sandboxes.")] = None,
    lease_seconds: Annotated[
        float, Option(min=1, max=3600, help="How long a lost coordinator keeps its work.")
    ] = 60,
    drain_seconds: Annotated[
        float, Option(min=0, help="How long SIGTERM waits for the work in hand.")
    ] = 300,
    metrics: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve Prometheus metrics here.")
    ] = None,
    json_logs: Annotated[bool, Option("--json-logs", help="Log as JSON Lines.")] = False,
) -> None:
    """Run services. Ctrl-C stops them at once, and SIGTERM when their work is done."""
    from rollmesh.cli import serve
    from rollmesh.cli.spec import Spec
    from rollmesh.core import logs

    if json_logs:
        os.environ[logs.FORMAT_VARIABLE] = "json"  # which child processes and workers inherit
    remote = {"taskset": taskset, "harness": harness, "scoring": scoring, "runtime": runtime}
    remote["policy"] = [policy] if policy else None
    options = Spec(
        listen=listen or "",
        tls_cert=tls_cert,
        tls_key=tls_key,
        drain_seconds=drain_seconds,
        metrics=metrics or "",
        store=store,
        peers={name: addresses for name, addresses in remote.items() if addresses},
        lease_seconds=lease_seconds,
        gateway=gateway or "",
        gateway_host=gateway_host or "",
        model=model or "",
        device=device,
        dtype=dtype,
        max_batch=max_batch,
        workers=workers,
        max_workers=max_workers,
        capacity=capacity,
    )
    serve.serve(services or [], options)


@app.command()
def show(
    store: Store,
    episode: Annotated[
        str | None, Argument(metavar="[EPISODE]", help="An episode's, a group's or a task's id.")
    ] = None,
    count: Annotated[
        int, Option("-n", "--episodes", min=1, metavar="N", help="How many, without an id.")
    ] = 1,
    status: Annotated[Status | None, Option(help="Only episodes that ended so.")] = None,
    tokens: Annotated[bool, Option("--tokens", help="Also show samples, by mask.")] = False,
    artifacts: Annotated[
        Path | None, Option(metavar="DIR", help="Also save their artifacts here.")
    ] = None,
    run: RunId = None,
) -> None:
    """Print episodes as transcripts."""
    from rollmesh.cli import show

    show.show(store, run, episode, count, status, tokens=tokens, artifacts=artifacts)


@app.command()
def view(
    stores: Annotated[
        Texts,
        Argument(metavar="[DIR]...", help="Stored runs, or folders of them. Default: runs."),
    ] = None,
    server: Server = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Default 127.0.0.1:7410, if it is free.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the link, where there is a desktop.")] = True,
) -> None:
    """Read runs in the browser, finished or live."""
    from rollmesh.cli import view

    view.view(stores or [], server, listen, browser=browser)


@app.command()
def compare(
    a: Annotated[str, Argument(metavar="A", help="A stored run's folder, or else a run's id.")],
    b: Annotated[str, Argument(metavar="B", help="The same, for the other run.")],
    store: Annotated[str | None, Option(metavar="DIR", help="A store that has both runs.")] = None,
    server: Server = None,
    tasks: Annotated[
        int, Option("-n", "--tasks", min=0, metavar="N", help="How many changed tasks to list.")
    ] = 10,
    as_json: AsJson = False,
) -> None:
    """Compare two runs task by task, with a paired confidence interval."""
    from rollmesh.cli import compare

    compare.compare_runs((a, b), store, server, tasks, as_json=as_json)


@app.command("list")
def list_plugins() -> None:
    """List the installed tasksets, harnesses, plays, runtimes, engines and renderers."""
    from rollmesh.cli import catalog

    catalog.print_catalog()


@app.command()
def export(
    store: Store,
    format: Annotated[
        Format | None, Option(help="Default: episodes, or samples for -o FILE.parquet.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="PATH", help="A new file, or for atif a folder."),
    ] = None,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="For samples and atif: put images here.")
    ] = None,
    min_reward: Annotated[
        float | None, Option(metavar="R", help="For sft: leave out traces with less.")
    ] = None,
    rescoring: Annotated[
        int | None, Option(min=0, metavar="N", help="0 for the first scores. Default: the last.")
    ] = None,
    run: RunId = None,
) -> None:
    """Write a stored run out, by default as JSON Lines on standard output."""
    from rollmesh.cli.export.command import Options, export
    from rollmesh.cli.stored import open_run

    with open_run(store, run, rescoring) as stored:
        export(stored, Options(format, output, images, min_reward))


@app.command()
def audit(
    store: Store,
    model: Annotated[
        str | None,
        Option("-m", "--model", metavar="MODEL", help="A Hugging Face model. Default: the run's."),
    ] = None,
    tolerance: Annotated[float, Option(metavar="T", help="For each token's logprob.")] = 0.01,
    episodes: Annotated[
        int | None, Option("-n", "--episodes", min=1, metavar="N", help="Default: all.")
    ] = None,
    policy_version: Annotated[
        int | None, Option(min=0, metavar="N", help="That of MODEL. Default: the run's oldest.")
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    run: RunId = None,
    as_json: AsJson = False,
) -> None:
    """Recompute a stored run's logprobs. Exits with 0 if they all agree, and 1 if not."""
    from rollmesh.cli.audit.command import Options, audit

    options = Options(model, tolerance, episodes, policy_version, device, dtype)
    raise typer.Exit(audit(store, run, options, as_json=as_json))


@app.command()
def rescore(
    store: Store,
    taskset: Annotated[
        str | None, Option(metavar="FILE", help="Where the taskset is now, if it has moved.")
    ] = None,
    runtime: Annotated[str | None, Option(metavar="ID", help="Default: the run's.")] = None,
    assignments: Annotated[
        Texts, Option("--set", metavar="KEY=VALUE", help="Settings of judge, rewards and metrics.")
    ] = None,
    concurrency: Annotated[
        int | None, Option("-c", "--concurrency", min=1, metavar="N", help="Default: the run's.")
    ] = None,
    pass_reward: PassReward = 1.0,
    server: Server = None,
    as_json: AsJson = False,
    run: RunId = None,
) -> None:
    """Score a stored run again with the taskset's present rewards. Earlier scores are kept."""
    from rollmesh.cli import options, rescore
    from rollmesh.core.settings import nest

    given = {"taskset": options.located("taskset.id", taskset or ""), "runtime": runtime}
    more = nest({"concurrency": concurrency} | options.gather([], assignments or [], {}))
    raise typer.Exit(
        rescore.rescore(store, run, given | more, server, pass_reward, as_json=as_json)
    )


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it reports every ordinary disconnection
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # we fork only to start programs
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except Exception as error:
        from rollmesh.cli.terminal import harmless
        from rollmesh.core.errors import RollmeshError, Unavailable

        if not isinstance(error, RollmeshError):
            raise
        print(f"rollmesh: {harmless(str(error))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, Unavailable) else 2)
