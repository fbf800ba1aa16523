"""What a user meets before there is an account, with the SDKs as they are or not at all."""

import os
import subprocess
import sys

import pytest

from rollmesh import v1 as pb
from rollmesh.testing.conformance.leases import describe
from rollmesh.testing.conformance.support import refused, started
from tests.hosted.support import NO_ROUTE, needs_modal, needs_prime
from tests.support.sandboxes import needs_bwrap

WITHOUT_SDKS = """
import sys
sys.modules.update(modal=None, prime_sandboxes=None)
from rollmesh.cli.main import main
main()
"""
WITH_NO_KEY = """
import asyncio, sys
from rollmesh.core.errors import NotReady
from rollmesh.runtime.hosted import Modal, Prime

contacts = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, what: event in contacts and print(event, what))
for backend in (Modal(), Prime()):
    try:
        asyncio.run(backend.check())
    except NotReady as error:
        print(error)
"""


async def test_a_missing_extra_gives_the_command():
    async with started(pb.Plugin(), program=[sys.executable, "-c", WITHOUT_SDKS]) as service:
        for name in ("modal", "prime"):
            with refused("INVALID_ARGUMENT", f'pip install "rollmesh[{name}]"'):
                await describe(service, id=name)


@needs_bwrap
@needs_modal
@needs_prime
@pytest.mark.parametrize(
    "env", [{}, pytest.param({"PRIME_API_KEY": "a\nb"}, marks=pytest.mark.slow)]
)
def test_a_missing_key_gives_the_fix_and_nothing_is_contacted(tmp_path, env):
    argv = [*NO_ROUTE, sys.executable, "-c", WITH_NO_KEY]
    said = subprocess.check_output(
        argv, env={"HOME": str(tmp_path), "PATH": os.environ["PATH"], **env}
    )
    modal, prime = said.decode().splitlines()
    assert "set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET" in modal
    assert "set PRIME_API_KEY" in prime
