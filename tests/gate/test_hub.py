"""Hub baselines, against a server on loopback. huggingface_hub reads its settings once, so each check is a process."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.downloads import HUB, real
from tests.gate.repos import CHAT
from tests.scratch import environment, tokcompat

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.hangs_on and server.hangs_on in self.path:
            server.released.wait()
            return
        if limited := next((stage for stage in server.rate_limited if stage in self.path), None):
            server.rate_limited.remove(limited)
            status, body = 429, b"{}"
        elif self.headers.get("Authorization") != "Bearer hf_test":
            status, body = 401, b"{}"
        elif self.path.startswith("/api/models/team/chat"):
            siblings = [{"rfilename": name, "size": len(content)} for name, content in server.files.items()]
            status, body = 200, json.dumps({"id": "team/chat", "sha": COMMIT, "siblings": siblings}).encode()
        elif (name := self.path.rpartition("/")[2]) in server.files:
            status, body = 200, server.files[name]
        else:
            status, body = 404, b"{}"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", server.retry_after)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(origin, tmp_path):
    """Main has drifted from a private model's tokenizer."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files = {"tokenizer.json": origin.read(f"{CHAT}/tokenizer.json").encode(), "model.safetensors": b"weights"}
    server.requests, server.hangs_on, server.released = [], None, threading.Event()
    server.rate_limited, server.retry_after = [], 1
    server.env = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": tmp_path / "cache",
        "HF_HUB_CACHE": tmp_path / "cache" / "hub",
        "HF_HUB_OFFLINE": 0,
        "HF_TOKEN": "hf_test",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    origin.swap()
    origin.set(baseline={"hub": "team/chat", "revision": COMMIT})
    origin.commit()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.released.set()
    server.shutdown()
    server.server_close()


def check(repo, hub, status, **env):
    done = tokcompat("check", cwd=repo.root, status=status, **hub.env | env)
    return done.stdout + done.stderr


def test_only_tokenizer_files_are_downloaded_and_only_once(origin, hub):
    assert "token-moved" in check(origin, hub, 1)
    assert not [path for path in hub.requests if "safetensors" in path]
    hub.requests.clear()
    assert "token-moved" in check(origin, hub, 1)
    assert not [path for path in hub.requests if "team/chat" in path]


def test_offline_mode_uses_the_cache_or_says_that_it_is_empty(origin, hub):
    origin.set(baseline={"hub": "team/chat"})
    origin.commit()
    assert "Run once without HF_HUB_OFFLINE" in check(origin, hub, 2, HF_HUB_OFFLINE=1)
    assert not hub.requests
    assert "can move away from the weights" in check(origin, hub, 1)
    hub.requests.clear()
    assert "token-moved" in check(origin, hub, 1, HF_HUB_OFFLINE=1)
    assert not hub.requests


def test_a_rate_limit_is_waited_out(origin, hub):
    hub.rate_limited = ["/api/models", "/resolve/"]
    assert "token-moved" in check(origin, hub, 1)
    assert not hub.rate_limited


def test_a_long_rate_limit_is_named_at_once(origin, hub):
    hub.rate_limited, hub.retry_after = ["/api/models"], 3600
    assert "rate limit" in check(origin, hub, 2)


def test_a_refusal_points_to_the_token(origin, hub):
    assert "set HF_TOKEN" in check(origin, hub, 2, HF_TOKEN="hf_wrong")


@pytest.mark.parametrize("stage", ["/api/models", "/resolve/"])
def test_a_hub_that_hangs_is_given_up_on_whatever_timeouts_the_environment_sets(origin, hub, stage):
    hub.hangs_on = stage
    program = (
        "from tokcompat import cli, limits; limits.REMOTE_ANSWER_SECONDS = 1; raise SystemExit(cli.main(['check']))"
    )
    env = environment(**hub.env, HF_HUB_ETAG_TIMEOUT=10**9)
    done = subprocess.run([sys.executable, "-c", program], cwd=origin.root, env=env, capture_output=True, timeout=120)
    assert done.returncode == 2
    assert b"did not answer" in done.stdout + done.stderr


@pytest.mark.real
def test_a_real_model_as_the_baseline(bare):
    name, revision = HUB["bert"]
    for file in real("bert").iterdir():
        bare.write(f"{CHAT}/{file.name}", file.read_bytes())
    bare.set(baseline={"hub": name, "revision": revision})
    bare.commit()
    report = json.loads(tokcompat("check", "--format=json", cwd=bare.root).stdout)
    assert report["tokenizers"][0]["comparisons"][0]["emep"]["overlap"] == 1
