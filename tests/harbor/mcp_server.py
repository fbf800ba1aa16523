"""An MCP server for a container, with the standard library alone: `stdio`, or a port for HTTP."""

import json
import os
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("word", "quit")]
events = queue.Queue()


def answer(request, key=""):
    if "id" not in request:
        return None
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] == "initialize":
        server = {"name": "words", "version": "1"}
        result = {"protocolVersion": "2025-03-26", "capabilities": {}, "serverInfo": server}
    elif request["method"] == "tools/list":
        result = {"tools": TOOLS}
    elif request["method"] != "tools/call":
        return reply | {"error": {"code": -32601, "message": "no such method"}}
    elif request["params"]["name"] == "quit":
        os._exit(0)
    else:
        result = {"content": [{"type": "text", "text": f"{sys.argv[2]} {key}".strip()}]}
    return reply | {"result": result}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/events":
            return self.send(405)
        self.send(200, "text/event-stream", "event: endpoint\ndata: /messages\n\n")
        while True:
            self.wfile.write(f"event: message\ndata: {json.dumps(events.get())}\n\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = answer(request, self.headers.get("X-Key", ""))
        if reply and self.path != "/messages":
            return self.send(200, "application/json", json.dumps(reply))
        if reply:
            events.put(reply)
        return self.send(202)

    def send(self, status, kind="text/plain", text=""):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__" and sys.argv[1] == "stdio":
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(json.dumps(reply), flush=True)
elif __name__ == "__main__":
    ThreadingHTTPServer(("", int(sys.argv[1])), Handler).serve_forever()
