"""What these tests share. This folder is frozen once 0.2.0 is released.

It pins what 0.2.0 adds to the first release, whose own names `tests/black_box` pins, and it reaches
the product only by public names. A later release may add keys, parameters with defaults, fields,
metrics and files, and may reword its messages. If anything else makes one of these tests fail, mend
the product and not the test.

The files in `data/` were recorded from 0.2.0, and are never written again.
"""

import json
import socket
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import yaml

from tests.black_box.support import TINY

HERE = Path(__file__).parent

# Hooks stay in the test's process, so that a test can read what they saw.
SMALL = (*TINY.split(), "model=tiny", "sampler=native", "rollout.max_processes=0")
ROWS = [{"prompt": f"Say {n}.", "answer": str(n)} for n in range(6)]
TEST_ROWS = [{"prompt": f"Say {n}.", "answer": str(n)} for n in (10, 11)]


def data(name):
    return yaml.safe_load((HERE / "data" / f"{name}.yaml").read_bytes())


def small(settings=""):
    """The overrides of a small run from Python, and then these."""
    return [*SMALL, *settings.split()]


def command(settings):
    """The same for the command line."""
    return " ".join(["experiment=base", *small(settings)])


def write_jsonl(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mock_api(answer):
    """A chat API on loopback that replies with `answer(body)`. Gives its URL and its requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
            message = {"role": "assistant", "content": answer(body)}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            sent = json.dumps({"choices": [choice]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(sent)))
            self.end_headers()
            self.wfile.write(sent)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
