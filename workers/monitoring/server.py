"""Serves /metrics, /healthz and /readyz from a thread of its own, so that a stuck process can say so."""

import socket
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, generate_latest

from thalweg.workers.errors import SetupError
from thalweg.workers.monitoring.logs import log

Checks = dict[str, Callable[[], list[str]]]  # by path; each returns the problems that it finds


def serve_monitoring(registry: CollectorRegistry, checks: Checks, host: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, body = _answer(registry, checks, self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes come every few seconds."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            """A scraper that hangs up is no news."""
            if not isinstance(sys.exception(), OSError):
                log.exception("the monitoring server failed on a request")

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another port") from None
    threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()


def _answer(registry: CollectorRegistry, checks: Checks, path: str) -> tuple[HTTPStatus, bytes]:
    if path == "/metrics":
        return HTTPStatus.OK, generate_latest(registry)
    if path not in checks:
        return HTTPStatus.NOT_FOUND, f"try /metrics, {' or '.join(checks)}\n".encode()
    problems = checks[path]()
    lines = "".join(f"{line}\n" for line in problems or ["ok"])
    return HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK, lines.encode()
