"""A proxy that edits what the test broker is asked and what it answers, to stage a cluster in motion."""

import socket
import socketserver
import struct
import sys
import threading
import time
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import NamedTuple

PRODUCE, FETCH, METADATA, OFFSET_FETCH, SYNC_GROUP, API_VERSIONS = 0, 1, 3, 9, 14, 18


class Request(NamedTuple):
    api: int
    version: int
    data: bytes


class BrokerProxy(socketserver.ThreadingTCPServer):
    """It advertises itself in the broker's place. A test replaces `edit_request` or `edit_response`."""

    daemon_threads = True
    request_queue_size = 128
    newest_fetch = None  # the version, to pose as an older broker to aiokafka

    def __init__(self, broker_address, delay=0):
        """Every answer is `delay` seconds on its way, and holds up no other, as on a long link."""
        super().__init__(("127.0.0.1", 0), _Connection)
        self.delay = delay
        host, port = broker_address.split(":")
        self.broker = host, int(port)
        self.address = f"{host}:{self.server_address[1]}"
        self.endpoints = [host.encode() + struct.pack(">i", n) for n in (int(port), self.server_address[1])]
        self.is_passable = threading.Event()
        self.is_passable.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @contextmanager
    def cut(self):
        """Like a network that drops packets: connections stay open, and what was sent comes afterwards."""
        self.is_passable.clear()
        try:
            yield
        finally:
            self.is_passable.set()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # the broker is down
            super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def edit_request(self, request):
        return request.data

    def edit_response(self, request, body):
        return body


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self._asked = {}  # by correlation id
        with socket.create_connection(self.server.broker) as broker:
            client = _LongLink(self.request, self.server.delay) if self.server.delay else self.request
            for end in (broker, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_relay, args=(broker, client, self._answer), daemon=True).start()
            _relay(self.request, broker, self._ask)

    def _ask(self, data):
        self.server.is_passable.wait()
        request = self._asked[data[4:8]] = Request(*struct.unpack_from(">hh", data), data)
        return self.server.edit_request(request)

    def _answer(self, data):
        self.server.is_passable.wait()
        request = self._asked.pop(data[:4])
        body = self.server.edit_response(request, data[4:])
        if self.server.newest_fetch and request.api == API_VERSIONS and request.version < 3:
            body = _with_newest_fetch(body, self.server.newest_fetch)
        return data[:4] + body.replace(*self.server.endpoints)


def _with_newest_fetch(versions, newest):
    """After the error and the count, each request has its key and its oldest and newest version."""
    at = next(at for at in range(6, len(versions), 6) if int.from_bytes(versions[at : at + 2]) == FETCH)
    return versions[: at + 4] + newest.to_bytes(2) + versions[at + 6 :]


class _LongLink:
    def __init__(self, target, delay):
        self._target, self._delay, self._under_way = target, delay, SimpleQueue()
        threading.Thread(target=self._deliver, daemon=True).start()

    def sendall(self, data):
        self._under_way.put((time.monotonic() + self._delay, data))

    def shutdown(self, how):
        self._under_way.put(None)

    def _deliver(self):
        with suppress(OSError):
            for due, data in iter(self._under_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                self._target.sendall(data)
            self._target.shutdown(socket.SHUT_RDWR)


def _relay(source, target, edit):
    with suppress(OSError), source.makefile("rb") as stream:
        while size := stream.read(4):
            data = edit(stream.read(int.from_bytes(size)))
            target.sendall(len(data).to_bytes(4) + data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
