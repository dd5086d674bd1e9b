"""A stand-in for the Hugging Face Hub on loopback, whose models are private."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.hangs_on and server.hangs_on in self.path:
            server.released.wait()
            return
        status, body, commit = self.answer()
        if status == 200 and (wanted := re.fullmatch(r"bytes=0-(\d+)", self.headers.get("Range", ""))):
            status, body = 206, body[: int(wanted[1]) + 1]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", server.retry_after)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        if self.command == "GET":
            server.bytes_sent += len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def answer(self):
        server = self.server
        if limited := next((stage for stage in server.rate_limited if stage in self.path), None):
            server.rate_limited.remove(limited)
            return 429, b"{}", ""
        if self.headers.get("Authorization") != "Bearer hf_test":
            return 401, b"{}", ""
        asked = re.match(r"(?:/api/models)?/(.+?)/(?:revision|resolve)/([^/?]+)/?([^?]*)", self.path)
        commit, files = server.revisions.get(asked and (asked[1], asked[2]), ("", {}))
        if commit and not asked[3]:
            siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
            return 200, json.dumps({"id": asked[1], "sha": commit, "siblings": siblings}).encode(), commit
        return (200, files[asked[3]], commit) if commit and asked[3] in files else (404, b"{}", commit)

    def log_message(self, *args):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.revisions, self.requests, self.bytes_sent = {}, [], 0
        self.hangs_on, self.released = None, threading.Event()
        self.rate_limited, self.retry_after = [], 1
        self.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": cache,
            "HF_HUB_CACHE": cache / "hub",
            "HF_HUB_OFFLINE": 0,
            "HF_TOKEN": "hf_test",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def publish(self, name, commit, tokenizer, template=None):
        """The commit becomes the model's main."""
        files = {"tokenizer.json": tokenizer.encode(), "model.safetensors": b"weights"}
        if template:
            files["tokenizer_config.json"] = json.dumps({"chat_template": template}).encode()
        self.revisions[name, commit] = self.revisions[name, "main"] = commit, files


@contextmanager
def serving_hub(folder):
    with Hub(folder / "cache") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
