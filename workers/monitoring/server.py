"""Serves /healthz and /readyz from a thread of its own, so that a stuck worker can still say so."""

import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from thalweg.workers.kafka.errors import SetupError
from thalweg.workers.kafka.health import Health


def serve_health(health: Health, host: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, lines = _answer(health, self.path.partition("?")[0])
            body = "".join(f"{line}\n" for line in lines).encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes come every few seconds."""

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another port") from None
    threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()


def _answer(health: Health, path: str) -> tuple[HTTPStatus, list[str]]:
    if path not in ("/healthz", "/readyz"):
        return HTTPStatus.NOT_FOUND, ["try /healthz or /readyz"]
    problems = health.problems()
    if path == "/readyz" and not health.ready:
        problems.append("starting or rebalancing")
    return (HTTPStatus.SERVICE_UNAVAILABLE, problems) if problems else (HTTPStatus.OK, ["ok"])
