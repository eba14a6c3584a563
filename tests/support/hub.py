"""A Hugging Face server on loopback, with the routes that huggingface_hub uses."""

import contextlib
import hashlib
import json
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class Hub(ThreadingHTTPServer):
    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = repositories  # folders by id
        self.gated, self.broken, self.downloads = set(), set(), []
        self.lists_sizes, self.revisions = True, {"main", COMMIT}
        self.tokens = {"hf_accepted": True, "hf_other": False}  # whether its account has accepted the terms
        self.busy_for, self.retry_after = 0, 0  # so many requests get a 429
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        info = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", path)
        found = info or re.fullmatch(r"/([^/]+/[^/]+)/resolve/[^/]+/(.+)", path)
        folder = self.server.repositories.get(found[1]) if found else None
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.server.busy_for:
            self.server.busy_for -= 1
            self._answer(429, b"{}", {"RateLimit": f'"api";r=0;t={self.server.retry_after}'})
        elif token and token not in self.server.tokens:
            self._answer(401, b"{}", {"X-Error-Message": "Invalid credentials in Authorization header"})
        elif folder is None:
            self._answer(404 if token else 401, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif info and (info[2] or "main") not in self.server.revisions:
            self._answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        elif info:
            files = [file for file in folder.rglob("*") if file.is_file()]
            siblings = [{"rfilename": f.relative_to(folder).as_posix(), "size": f.stat().st_size} for f in files]
            if not self.server.lists_sizes:
                siblings = [{"rfilename": sibling["rfilename"]} for sibling in siblings]
            self._answer(200, json.dumps({"id": found[1], "sha": COMMIT, "siblings": siblings}).encode())
        elif found[1] in self.server.gated and not self.server.tokens.get(token):
            self._answer(403 if token else 401, b"{}", {"X-Error-Code": "GatedRepo"})
        else:
            self._send_file(found[2], (folder / found[2]).read_bytes())

    do_HEAD = do_GET

    def _send_file(self, name, data):
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self._answer(206, data[int(part[1]) : int(part[2]) + 1], headers)
        elif self.command == "GET" and name in self.server.broken:
            self._answer(400, b"the storage is out of order")
        else:
            self.server.downloads += [name] if self.command == "GET" else []
            self._answer(200, data, headers)

    def _answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass
