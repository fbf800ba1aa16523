"""How long the viewer takes to send each page of a stored run."""

import html
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks.contenders import PROGRAM
from benchmarks.workspace import ENVIRONMENT

_UNFINISHED = "<progress"


def page_seconds(store: Path) -> Iterator[tuple[str, float]]:
    argv = [str(PROGRAM), "view", str(store), "--listen=127.0.0.1"]
    browser = httpx.Client(follow_redirects=True, trust_env=False, timeout=60)
    with browser, subprocess.Popen(argv, env=ENVIRONMENT, stdout=subprocess.PIPE) as viewer:
        try:
            assert viewer.stdout
            yield from _browse(browser, viewer.stdout.readline().decode().strip())
        finally:
            viewer.terminate()


def _browse(browser: httpx.Client, link: str) -> Iterator[tuple[str, float]]:
    def whole(url: httpx.URL) -> float:
        """A page comes with what has been read so far, and the browser asks again."""
        start = time.monotonic()
        while _UNFINISHED in browser.get(url).raise_for_status().text:
            pass
        return time.monotonic() - start

    start = time.monotonic()
    run = browser.get(link).url
    yield "the first page, of part of the run", time.monotonic() - start
    yield "the rest of the run read", whole(run)
    yield "the last page of its table", whole(run.copy_merge_params({"page": 10**6}))
    yield "sorted", whole(run.copy_merge_params({"sort": "seconds"}))
    yield "filtered", whole(run.copy_merge_params({"min_reward": 1}))
    yield "every message searched", whole(run.copy_merge_params({"search": "not there"}))
    last = re.findall(r'href="(episode\?.*?)"', browser.get(run).text)[-1]
    yield "an episode", whole(run.join(html.unescape(last)))
