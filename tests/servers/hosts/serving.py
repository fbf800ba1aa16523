"""What each host shares. These files run in the other project's Python."""

import os
import socket
import sys

import uvicorn
from starlette.responses import JSONResponse

notes = []


def serve(app, **options):
    async def with_notes(scope, receive, send):
        wants_notes = scope["type"] == "http" and scope["path"] == "/notes"
        await (JSONResponse(notes) if wants_notes else app)(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print(listener.getsockname()[1], flush=True)
    os.dup2(2, 1)
    uvicorn.Server(uvicorn.Config(with_notes, log_level="warning", **options)).run([listener])
