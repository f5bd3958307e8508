"""`analysis serve`: the report's page on loopback, with every episode of the run behind it."""

import json
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from analysis.reader import InputError
from analysis.replays import read_replays
from analysis.report.episode import episode_record
from analysis.report.index import Index
from analysis.report.overview import overview
from analysis.report.page import page
from analysis.text import harmless

_POLL_SECONDS = 1.0
_OWN_NAMES = ("127.0.0.1", "localhost")


def serve(folder: Path, port: int) -> None:
    """Serves the report until the process is interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the index is removed.
    with suppress(KeyboardInterrupt), serving(folder, port) as server:
        address = f"http://127.0.0.1:{server.server_port}/"
        print(harmless(f"Serving {folder} at {address} until you press Ctrl-C"), flush=True)
        server.follow()


@contextmanager
def serving(folder: Path, port: int) -> Iterator["ReportServer"]:
    """Answers requests from other threads. The caller's thread runs `follow`."""
    with tempfile.TemporaryDirectory(prefix="agent-analysis-") as scratch:
        index = Index(folder, Path(scratch, "index.db"))
        try:
            server = ReportServer(index, port)
        except OSError as error:
            raise InputError(
                f"cannot serve on port {port} ({error}): choose another --port"
            ) from error
        with server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()


class ReportServer(ThreadingHTTPServer):
    def __init__(self, index: Index, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.index, self.stop = index, threading.Event()
        self._fault: str | None = None

    def follow(self) -> None:
        """Keeps the index up with the run, until `stop` is set."""
        while not self.stop.is_set():
            try:
                self.index.update(self.stop)
                self._fault = None
            except (InputError, OSError) as error:  # A restart moves files. The page says so.
                self._fault = str(error)
            self.stop.wait(_POLL_SECONDS)

    def answer(self, route: str, query: dict[str, Any]) -> Any:
        """The response to an API request. None for an unknown route or episode."""
        index = self.index
        if route == "/api/overview":
            steps, places = index.steps, list(index.paths)
            faults = list(filter(None, [self._fault, *index.faults]))
            waiting = len(places) - len(steps) - len(index.faults)
            reading = (
                [f"{waiting} of {len(places)} files are still to be read."] if waiting > 0 else []
            )
            about = overview(index.run, steps, " ".join([*reading, *faults]) or None)
            return about | {"places": places, "options": index.options()}
        if route == "/api/episodes":
            if "step" in query:
                index.wanted = query["kind"], query["step"]
            return index.listing(query)
        if route == "/api/partners":
            return index.partners(query)
        if route == "/api/episode":
            found = index.episode((query["kind"], query["step"]), query["id"])
            replays = read_replays(index.run.folder) if found else {}
            return found and {"outline": found[0], **episode_record(found[1], replays)}
        return None


class _Handler(BaseHTTPRequestHandler):
    server: ReportServer

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        # Blocks DNS rebinding, by which a web page could read the run through its own host name.
        if self.headers.get("Host", "").partition(":")[0] not in _OWN_NAMES:
            return self._send_json(HTTPStatus.FORBIDDEN, {"error": "use the address 127.0.0.1"})
        if address.path == "/":
            title = self.server.index.run.folder.resolve().name
            return self._send(HTTPStatus.OK, "text/html", page(title, None))
        try:
            query: dict[str, Any] = dict(parse_qsl(address.query))
            query |= {name: int(query[name]) for name in ("step", "offset") if name in query}
            found = self.server.answer(address.path, query)
        except InputError as error:
            return self._send_json(HTTPStatus.UNPROCESSABLE_ENTITY, {"error": str(error)})
        except (KeyError, ValueError, OverflowError) as error:
            return self._send_json(HTTPStatus.BAD_REQUEST, {"error": f"bad request: {error!r}"})
        is_route = found is not None or address.path == "/api/episode"
        return self._send_json(HTTPStatus.OK if is_route else HTTPStatus.NOT_FOUND, found)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing. The page polls every few seconds, which would fill the terminal."""

    def _send_json(self, status: HTTPStatus, value: Any) -> None:
        self._send(status, "application/json", json.dumps(value))

    def _send(self, status: HTTPStatus, kind: str, text: str) -> None:
        body = text.encode()
        with suppress(ConnectionError):  # The page was closed, or has gone on to something else.
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)
