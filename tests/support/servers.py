"""An OpenAI-compatible server on loopback, which does as a script says."""

import hashlib
import json
import re
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from divsearch.clients.chat import CHECK_PROMPT

HANG = object()
"""In place of a reply: say nothing until the server closes."""


@dataclass
class Reply:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    missing_bytes: int = 0
    """The connection closes this far short of the length that was promised."""


@dataclass
class Call:
    path: str
    body: dict
    headers: object
    time: float
    port: int
    """The client's, which tells its connections apart."""

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    @property
    def is_sample(self):
        return "messages" in self.body and self.prompt != CHECK_PROMPT


def chat(content, finish_reason="stop", tokens=5, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    usage = tokens and {"prompt_tokens": 11, "completion_tokens": tokens}
    return Reply({"choices": [choice], "usage": usage})


def refusal(status, message="No.", **headers):
    """Unless told otherwise it asks for next to no wait, so that retries are quick."""
    return Reply({"error": {"message": message}}, status, headers or {"Retry-After": "0.001"})


def by_seed(call):
    """One choice, whatever `n` is, that depends on the prompt and the seed alone."""
    return chat(hashlib.sha256(f"{call.prompt} {call.body.get('seed')}".encode()).hexdigest())


def in_turn(*replies):
    """These, and then `by_seed`."""
    remaining = list(replies)
    return lambda call: remaining.pop(0) if remaining else by_seed(call)


def for_samples(script):
    """The check passes, and `script` answers the rest."""
    return lambda call: script(call) if call.is_sample else by_seed(call)


def rated_answer(prompt):
    """The answer in a judge's prompt, up to the first line that closes it."""
    return re.search(r"BEGIN answer to rate (\w+)\n(.*?)\nEND answer to rate \1", prompt, re.S)[2]


def judging(rating):
    """A judge that gives each criterion `rating(answer, criterion)`."""

    def script(call):
        answer, names = rated_answer(call.prompt), re.findall(r'"([^"]+)": NUMBER', call.prompt)
        return chat(json.dumps({name: rating(answer, name) for name in names}))

    return for_samples(script)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.models, self.calls = by_seed, ["served"], []
        self.prefix, self.roots, self.keeps_alive = "", {}, False
        self.created, self.started = lambda: None, None
        self.closing = threading.Event()

    @property
    def samples(self):
        return [call for call in self.calls if call.is_sample]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    @property
    def protocol_version(self):
        return "HTTP/1.1" if self.server.keeps_alive else "HTTP/1.0"

    def do_GET(self):
        if self.path == "/metrics" and self.server.started:  # As Prometheus's client writes it.
            self._send(Reply(f"process_start_time_seconds {self.server.started:.11e}\n"))
            return
        models = [
            {"id": name, "root": self.server.roots.get(name), "created": self.server.created()}
            for name in self.server.models
        ]
        listing = Reply({"data": models})
        self._send(listing if self.path == f"{self.server.prefix}/v1/models" else refusal(404))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = Call(self.path, body, self.headers, time.monotonic(), self.client_address[1])
        self.server.calls.append(call)
        is_known = self.path.removeprefix(self.server.prefix) in (
            "/v1/chat/completions",
            "/v1/embeddings",
        )
        reply = self.server.script(call) if is_known else refusal(404, "Not Found")
        if reply is HANG:
            self.server.closing.wait()
        else:
            self._send(reply)

    def _send(self, reply):
        data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(data)} | reply.headers
        with suppress(ConnectionError):  # The client may have given up.
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data[: len(data) - reply.missing_bytes])

    def log_message(self, *_):
        pass
