"""A Git LFS server on loopback that counts the bytes it sends."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CHUNK = 1 << 16
TOKEN = "Bearer stand-in"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"]
        objects = [each | {"actions": {"download": {"href": f"{self.server.url}/{each['oid']}"}}} for each in asked]
        body = json.dumps({"objects": objects}).encode()
        self.answer(200 if self.headers["Authorization"] == TOKEN else 403, len(body))
        self.wfile.write(body)

    def do_GET(self):
        stored = next(self.server.storage.glob(f"*/*{self.path}"))
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHUNK)
        self.answer(200, stored.stat().st_size)
        with stored.open("rb") as content, suppress(ConnectionError):
            while chunk := content.read(CHUNK):
                self.wfile.write(chunk)
                self.server.sent.append(len(chunk))
                # About the speed of a real network.
                time.sleep(0.001)

    def answer(self, status, size):
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(origin):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.storage, server.sent = origin.root / ".git/lfs/objects", []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
