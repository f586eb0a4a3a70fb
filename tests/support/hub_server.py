"""A Hugging Face Hub on loopback, with the routes that the real client uses for plain files.

It imports nothing of the client, which reads its address once, when it is imported.
"""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

WRITER, READER = "token-that-writes", "token-that-reads"
OWNER = "me"
_API = re.compile(r"/api/(model|space)s/([^/]+/[^/]+)(?:/([\w-]+)(?:/(.+))?)?")
_FILE = re.compile(r"(?:/(space)s)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class Refusal(Exception):
    def __init__(self, status, message="refused", code=""):
        self.status, self.message, self.code = status, message, code


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        self.commits[_sha(f"{id(self)} {len(self.commits)}".encode())] = files
        return self

    def at(self, revision):
        sha = self.head if revision in (None, "main") else revision
        if sha not in self.commits:
            raise Refusal(404, "Invalid rev id", "RevisionNotFound")
        return sha, self.commits[sha]


class Hub(ThreadingHTTPServer):
    """`refusals` maps a piece of a path to its answer. While `is_down`, there is no answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {"model": {}, "space": {}}
        self.models, self.spaces = self.repos.values()
        self.refusals, self.is_down = {}, False

    @cached_property
    def gate(self):
        """While it is clear, nothing is answered."""
        (gate := threading.Event()).set()
        return gate

    def add(self, name, folder):
        files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        self.models[name] = Repo().commit(files)
        return self.models[name]

    def environment(self, home, token=""):
        """For a new process. Each of these could otherwise lead it to a real token or cache."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home / "hf"),
            "HF_HUB_CACHE": str(home / "hf" / "hub"),
            "HF_TOKEN_PATH": str(home / "hf" / "token"),
            "HF_TOKEN": token,
            "HUGGING_FACE_HUB_TOKEN": "",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HYBRIDCBM_CACHE": str(home / "cache"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }


@contextmanager
def hub_server():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.gate.wait()
        if self.server.is_down:
            return
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, (reply, headers) = 200, self._answer(unquote(urlsplit(self.path).path), body)
        except Refusal as refusal:
            status, reply = refusal.status, {"error": refusal.message, "url": self.server.url}
            headers = {"X-Error-Code": refusal.code, "X-Error-Message": refusal.message}
            reply |= getattr(refusal, "more", {})
        if not isinstance(reply, bytes):
            reply, headers["Content-Type"] = json.dumps(reply).encode(), "application/json"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(reply)}).items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply)

    do_POST = do_HEAD = do_GET

    def log_message(self, *arguments):
        pass

    def _answer(self, path, body):
        for piece, refusal in self.server.refusals.items():
            if piece in path:
                raise refusal
        if self.token not in ("", WRITER, READER):
            raise Refusal(401, "Invalid credentials in Authorization header")
        if path == "/api/repos/create":
            return self._create(json.loads(body)), {}
        if path == "/api/validate-yaml":
            return {}, {}
        if found := _API.fullmatch(path):
            return self._api(*found.groups(), body), {}
        if found := _FILE.fullmatch(path):
            kind, name, revision, file = found.groups()
            sha, files = self._readable(kind or "model", name).at(revision)
            if file not in files:
                raise Refusal(404, "Entry not found", "EntryNotFound")
            return files[file], {"X-Repo-Commit": sha, "ETag": _sha(files[file])}
        raise Refusal(404)

    def _create(self, asked):
        kind, name = asked.get("type", "model"), f"{asked['organization']}/{asked['name']}"
        self._require_writer(name)
        reply = {"url": f"{self.server.url}/{'spaces/' * (kind == 'space')}{name}"}
        if name in self.server.repos[kind]:
            refusal = Refusal(409, "You already created this repo")
            refusal.more = reply
            raise refusal
        repo = Repo(private=asked.get("visibility") == "private")
        self.server.repos[kind][name] = repo.commit({".gitattributes": b""})
        return reply

    def _api(self, kind, name, route, revision, body):
        repo = self._readable(kind, name)
        if self.command == "POST" or (route, revision) == ("auth-check", "write"):
            self._require_writer(name)
        if route == "auth-check":
            return {}
        sha, files = repo.at(revision)
        if route == "commits":
            about = {"authors": [], "date": "2026-01-01T00:00:00.000Z", "title": "", "message": ""}
            return [{"id": sha, **about} for sha in reversed(repo.commits)]
        if route == "tree":
            return [
                {"type": "file", "path": path, "size": len(data), "oid": _sha(data)}
                for path, data in files.items()
            ]
        if route == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return {"files": [{"path": each["path"], **mode} for each in json.loads(body)["files"]]}
        if route == "commit":
            sha = repo.commit(_changed(files, body)).head
            prefix = "spaces/" * (kind == "space")
            return {"commitOid": sha, "commitUrl": f"{self.server.url}/{prefix}{name}/commit/{sha}"}
        if route == "variables":
            asked = json.loads(body)
            repo.variables[asked["key"]] = asked["value"]
            return {}
        return {"id": name, "sha": sha, "private": repo.private}

    def _readable(self, kind, name):
        repo = self.server.repos[kind].get(name)
        if repo is None or (repo.private and not self.token):
            raise Refusal(404 if self.token else 401, "Repository not found", "RepoNotFound")
        if repo.gated:
            raise Refusal(403, "Access is restricted", "GatedRepo")
        return repo

    def _require_writer(self, name):
        if self.token != WRITER or not name.startswith(f"{OWNER}/"):
            raise Refusal(403 if self.token else 401, "You don't have the rights")


def _changed(files, body):
    files = dict(files)
    for line in map(json.loads, body.splitlines()):
        if line["key"] == "file":
            files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        elif line["key"] == "deletedFile":
            del files[line["value"]["path"]]
    return files


def _sha(data):
    return hashlib.sha1(data).hexdigest()
