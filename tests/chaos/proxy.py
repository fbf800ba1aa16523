"""A relay whose connections can be broken."""

import asyncio
import threading
from contextlib import contextmanager

import uvloop


@contextmanager
def loop_in_thread():
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Proxy:
    """From a Unix socket to another, or with no `path`, from a loopback port to another."""

    def __init__(self, loop, target, path=None):
        self.replies_to_cut = 0
        self._loop, self._target = loop, target
        self._transports = set()
        self._server = self._run(self._listen(path))
        self.address = self._server.sockets[0].getsockname()

    def drop(self):
        self._run(self._drop())

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self.drop()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, path):
        if path:
            return await asyncio.start_unix_server(self._relay, path)
        return await asyncio.start_server(self._relay, "127.0.0.1", backlog=1024)

    async def _drop(self):
        for transport in list(self._transports):
            transport.abort()

    async def _relay(self, requests, caller):
        try:
            if isinstance(self._target, int):
                replies, callee = await asyncio.open_connection("127.0.0.1", self._target)
            else:
                replies, callee = await asyncio.open_unix_connection(self._target)
        except OSError:
            return caller.transport.abort()
        ends = {caller.transport, callee.transport}
        self._transports |= ends
        await asyncio.gather(self._copy(requests, callee), self._copy(replies, caller, True))
        self._transports -= ends
        return None

    async def _copy(self, source, sink, is_reply=False):
        try:
            while (data := await source.read(1 << 16)) and not sink.is_closing():
                if is_reply and self.replies_to_cut:
                    self.replies_to_cut -= 1
                    sink.write(data[: len(data) * 3 // 4])
                    break
                sink.write(data)
                await sink.drain()
        except OSError:
            pass
        finally:
            sink.close()
