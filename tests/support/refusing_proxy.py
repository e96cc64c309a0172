"""A proxy that has the test broker refuse one write, as a broker does before it leads a partition."""

import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress

_PRODUCE = b"\0\0"
_HOLD_SECONDS = 0.5


class RefusingProxy(socketserver.ThreadingTCPServer):
    """The first write to `topic` is held, so that the next can catch up, and goes to an unknown topic."""

    daemon_threads = True

    def __init__(self, broker_address, topic):
        super().__init__(("127.0.0.1", 0), _Connection)
        host, port = broker_address.split(":")
        self.broker = host, int(port)
        self.address = f"{host}:{self.server_address[1]}"
        self.has_first_write = threading.Event()
        self.refusals = 0
        self._topic, self._unknown = topic.encode(), b"x" * len(topic)
        self._endpoints = [host.encode() + struct.pack(">i", n) for n in (int(port), self.server_address[1])]
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def edit_request(self, request):
        if not request.startswith(_PRODUCE) or self.has_first_write.is_set():
            return request
        self.has_first_write.set()
        time.sleep(_HOLD_SECONDS)
        return request.replace(self._topic, self._unknown, 1)

    def edit_response(self, response):
        self.refusals += self._unknown in response
        return response.replace(self._unknown, self._topic).replace(*self._endpoints)


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.broker) as broker:
            back = (broker, self.request, self.server.edit_response)
            threading.Thread(target=_relay, args=back, daemon=True).start()
            _relay(self.request, broker, self.server.edit_request)


def _relay(source, target, edit):
    with suppress(OSError), source.makefile("rb") as stream:
        while size := stream.read(4):
            target.sendall(size + edit(stream.read(int.from_bytes(size))))
        target.shutdown(socket.SHUT_WR)
