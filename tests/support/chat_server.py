"""An OpenAI-compatible server on loopback, whose replies and faults a test decides."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG = object()


class Raw(NamedTuple):
    """A response that is sent as it is."""

    status: int
    body: str
    headers: tuple = ()


class Request(NamedTuple):
    body: dict
    headers: dict

    @property
    def authorization(self):
        return self.headers.get("authorization")

    @property
    def text(self):
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else content[-1]["text"]


def failure(status, message="trouble", headers=(), param=None):
    return Raw(status, json.dumps({"error": {"message": message, "param": param}}), headers)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()})
        self.server.requests.append(request)
        reply = self.server.reply(request)
        if reply is HANG:
            self.server.closing.wait()
            return
        if not isinstance(reply, Raw):
            choice = {"index": 0, "message": {"role": "assistant", "content": reply}}
            reply = Raw(200, json.dumps({"object": "chat.completion", "choices": [choice]}))
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **dict(reply.headers)}.items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(reply.body.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def chat_server(reply):
    """Yield a server with its `url` and `requests`. `reply` maps a Request to what is sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.reply, server.requests, server.closing = reply, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
