"""A coordinator that says what a test tells it to, and a wire to it that can be cut."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc

from rollmesh.v1 import coordinator_pb2_grpc as rpc

HANG = object()


class Scripted(rpc.CoordinatorServiceServicer):
    """`script[RPC]` has one entry for each call: a response, a status, or a stream's list."""

    def __init__(self):
        self.script = {}
        self.requests = []
        self.authorization = None
        self.hung_up = threading.Event()
        self.server = grpc.server(ThreadPoolExecutor(4))
        rpc.add_CoordinatorServiceServicer_to_server(self, self.server)

    def _next(self, name, request, context):
        self.requests.append(request)
        self.authorization = dict(context.invocation_metadata()).get("authorization")
        return self.script[name].pop(0)

    def _stream(self, name, request, context):
        steps = self._next(name, request, context)
        if steps and steps[-1] is HANG:  # now, since a quick client leaves before that step
            context.add_callback(self.hung_up.set)
        for step in steps:
            if step is HANG:
                self.hung_up.wait()
            else:
                yield _or_abort(step, context)

    def GetRun(self, request, context):
        return _or_abort(self._next("GetRun", request, context), context)

    def Ack(self, request, context):
        return _or_abort(self._next("Ack", request, context), context)

    def ListTasks(self, request, context):
        return self._stream("ListTasks", request, context)

    def Watch(self, request, context):
        return self._stream("Watch", request, context)

    def ReadBlob(self, request, context):
        return self._stream("ReadBlob", request, context)

    def WriteBlob(self, requests, context):
        data = b"".join(request.data for request in requests)
        return _or_abort(self._next("WriteBlob", data, context), context)

    def Submit(self, request, context):
        return _or_abort(self._next("Submit", request, context), context)


def _or_abort(step, context):
    if isinstance(step, grpc.StatusCode):
        context.abort(step, "as scripted")
    return step


@contextmanager
def cut_once(port, after_bytes):
    """An address that leads to `port`. Its first connection drops, as a killed process's would."""

    def pump(source, sink, left):
        with suppress(OSError):
            while data := source.recv(min(left, 1 << 16)):
                sink.sendall(data)
                if not (left := left - len(data)):
                    break
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def serve(left):
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for arguments in ((near, far, 1 << 60), (far, near, left)):
                    threading.Thread(target=pump, args=arguments, daemon=True).start()
                left = 1 << 60

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[after_bytes], daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
