"""A stand-in for the Hugging Face hub on loopback, with just what `snapshot_download` asks for."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    """Serves every name alike, but for `org/gated` and `org/private`."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits = {}  # commit -> path -> bytes
        self.refs = {}
        self.after_lookup = self.before_download = lambda: None
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def push(self, ref, files):
        commit = _etag(b"".join(files.values()))
        self.commits[commit], self.refs[ref] = files, commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = r"(?:/api/models)?/org/([\w-]+)/(revision|tree|resolve)/([^/?]+)/?([^?]*)"
        if not (match := re.match(route, self.path)):
            return self._reply(404)
        name, action, revision, path = match.groups()
        commit = self.server.refs.get(revision, revision)
        files = self.server.commits.get(commit)
        if name == "private":
            return self._reply(401, {"X-Error-Code": "RepoNotFound"})
        if files is None:
            return self._reply(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            self.server.after_lookup()
            siblings = [{"rfilename": path} for path in files]
            return self._reply_json({"id": f"org/{name}", "sha": commit, "siblings": siblings})
        if action == "tree":
            return self._reply_json(
                [
                    {"type": "file", "path": path, "size": len(data), "oid": _etag(data)}
                    for path, data in files.items()
                ]
            )
        if name == "gated":  # anyone may list its files
            return self._reply(401, {"X-Error-Code": "GatedRepo"})
        self.server.before_download()
        return self._reply(200, {"X-Repo-Commit": commit, "ETag": _etag(files[path])}, files[path])

    def do_HEAD(self):
        self.do_GET()

    def _reply_json(self, value):
        self._reply(200, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def _reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _etag(data):
    return hashlib.sha1(data).hexdigest()
