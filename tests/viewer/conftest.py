import shutil
import signal
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.cluster import ROLLMESH
from tests.support.runs import HERE

TASKS = str(HERE.parent / "viewer/tasks.py")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Viewer:
    def __init__(self, link):
        self.link = link
        self.origin, _, self.key = link.partition("/?key=")

    def url(self, page, **parameters):
        return f"{self.origin}/{page}?{urlencode(parameters | {'key': self.key})}"


@contextmanager
def viewing(*arguments):
    argv = [*ROLLMESH, "view", *map(str, arguments), "--listen", "127.0.0.1"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Viewer(process.stdout.readline().strip())
        finally:
            process.send_signal(signal.SIGINT)


@pytest.fixture(scope="package")
def live(cluster):
    with viewing("--server", cluster.address("coordinator")) as viewer:
        yield viewer


@pytest.fixture(scope="package")
def stored(cluster):
    with viewing(cluster.store) as viewer:
        yield viewer


@pytest.fixture(params=["live", "stored"])
def viewer(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
async def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=60_000)
    async with async_playwright() as playwright:
        # It can look up no name, so it reaches nothing but the viewer.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=[rules])
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    """Any script error, dialog, blocked resource or request to another host fails the test."""
    page, faults = await browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield page
    await page.close()
    assert not faults
