"""The part of the Hugging Face hub's API that serves data sets, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

ROUTE = re.compile(
    r"(?:/api)?/datasets/(?P<id>[^/]+/[^/]+)"
    r"(?:/(?P<action>revision|tree|resolve|paths-info)/(?P<revision>[^/]+)(?:/(?P<name>.+))?)?"
)


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.gated, self.requests = {}, set(), []

    def publish(self, hub_id, files, revision="main"):
        """`files` maps names to text or bytes. Returns the commit."""
        files = {n: body.encode() if isinstance(body, str) else body for n, body in files.items()}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits.setdefault(hub_id, {}).update({revision: (commit, files)})
        self.commits[hub_id][commit] = commit, files
        return commit

    @property
    def downloads(self):
        fetched = (ROUTE.fullmatch(path) for method, path in self.requests if method == "GET")
        return [route["name"] for route in fetched if route and route["action"] == "resolve"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((self.command, path))
        route = ROUTE.fullmatch(path)
        if not route or route["id"] not in hub.commits:
            return self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        found = hub.commits[route["id"]].get(unquote(route["revision"] or "main"))
        if not found:
            return self._send(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        commit, files = found
        name = unquote(route["name"] or "")
        if route["action"] == "resolve":
            if route["id"] in hub.gated:
                return self._send(401, b"{}", {"X-Error-Code": "GatedRepo"})
            if name not in files:
                headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
                return self._send(404, b"{}", headers)
            body = files[name]
            etag = f'"{hashlib.sha1(body).hexdigest()}"'
            return self._send(200, body, {"X-Repo-Commit": commit, "ETag": etag})
        reply = {"id": route["id"], "sha": commit}
        if route["action"] == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            reply = [entry for entry in _entries(files) if entry["path"] in asked["paths"]]
        elif route["action"] == "tree":
            start, is_deep = f"{name}/".lstrip("/"), "recursive=true" in self.path.lower()
            reply = [
                entry
                for entry in _entries(files)
                if entry["path"].startswith(start)
                and (is_deep or "/" not in entry["path"].removeprefix(start))
            ]
        return self._send(200, json.dumps(reply).encode(), {})

    do_HEAD = do_POST = do_GET

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _entries(files):
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents[:-1]}
    entries = [{"type": "file", "path": name, "size": len(files[name])} for name in files]
    entries += [{"type": "directory", "path": folder, "size": 0} for folder in sorted(folders)]
    return [entry | {"oid": "0" * 40} for entry in entries]


@contextmanager
def serving_hub(monkeypatch, cache):
    """Points this process's hub client at a new `Hub`. It reads its variables once, on import."""
    from huggingface_hub import constants

    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        try:
            yield hub
        finally:
            hub.shutdown()
