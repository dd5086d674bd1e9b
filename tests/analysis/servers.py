"""Real servers on loopback, started as their users start them, and a stand-in for those that cannot run here."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest
from tokenizers import Tokenizer

from tests import tiny
from tests.formats.writers import gguf, gguf_keys
from tokcompat.formats.gguf_container import tokenizer_only
from tokcompat.runtimes.runners.run_jinja import JinjaRunner
from tokcompat.sources.folder import disk_file

LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_attention_heads": 1, "hidden_size": 64}


def program(name):
    """`make test-vllm` puts vLLM's Python front end in place of vllm-rs."""
    folder = os.environ.get("TOKCOMPAT_TEST_VLLM") if name == "vllm-rs" else None
    found = shutil.which("vllm", path=folder) if folder else shutil.which(name)
    if not found:
        assert not os.environ.get("TOKCOMPAT_REQUIRE_REAL"), f"there is no {name} on PATH"
        pytest.skip(f"there is no {name} on PATH")
    return found


def as_gguf(folder, files, **keys):
    """A folder's tokenizer as a model of a few zeros, which llama.cpp and Ollama can load."""
    document, config = files["tokenizer.json"], files["tokenizer_config.json"]
    ids = document["model"]["vocab"]
    roles = {f"{role}_token_id": ids[config[f"{role}_token"]] for role in ("bos", "eos")}
    written = gguf(gguf_keys(document) | roles | {"add_bos_token": False} | keys, config["chat_template"])
    path = tiny.write(folder, written) / "model.gguf"
    path.write_bytes(tokenizer_only(disk_file(path)))
    return path


@contextmanager
def running(command, folder, **variables):
    """`{port}` in the command or in a variable is filled in."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    env = os.environ | {name: str(value).replace("{port}", port) for name, value in variables.items()}
    words = [str(word).replace("{port}", port) for word in command]
    with (folder / "log").open("wb") as log, subprocess.Popen(words, env=env, stdout=log, stderr=log) as process:
        try:
            while not _answers(f"http://127.0.0.1:{port}/v1/models"):
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _answers(url):
    try:
        return urlopen(url).close() is None
    except OSError:
        return False


def llama_server(folder, files, **keys):
    flags = ["--host", "127.0.0.1", "--port", "{port}", "--offline", "--no-warmup", "--ctx-size", "2048"]
    return running([program("llama-server"), "--model", as_gguf(folder, files, **keys), *flags], folder)


def vllm(folder, files):
    command = program("vllm-rs")
    tiny.write(folder, files | {"config.json": LLAMA | files["config.json"]})
    verb = ["render"] if command.endswith("-rs") else ["launch", "render"]
    quiet = {"VLLM_TARGET_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": "", "VLLM_NO_USAGE_STATS": 1, "HF_HUB_OFFLINE": 1}
    return running([command, *verb, folder, "--host", "127.0.0.1", "--port", "{port}"], folder, **quiet)


@contextmanager
def ollama(folder, files, modelfile, **keys):
    as_gguf(folder, files, **keys)
    (folder / "Modelfile").write_bytes(f"FROM ./model.gguf\n{modelfile}".encode())
    private = {"HOME": folder, "OLLAMA_HOST": "127.0.0.1:{port}", "OLLAMA_NO_CLOUD": 1}
    with running([program("ollama"), "serve"], folder, **private) as address:
        env = os.environ | {"HOME": str(folder), "OLLAMA_HOST": address}
        subprocess.run([program("ollama"), "create", "chat"], cwd=folder, env=env, check=True, capture_output=True)
        yield address


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(None)

    def do_POST(self):
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def answer(self, body):
        server = self.server
        server.requests.append((self.path, body, self.headers.get("Authorization")))
        status, content, headers = server.intercept(self) or (*server.route(self.path, body), {})
        if status:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *args):
        pass


class StandIn(ThreadingHTTPServer):
    """SGLang 1.0.1 as its source reads or, with another `owner`, a hosted API that only counts tokens."""

    daemon_threads = True

    def __init__(self, files, owner, models, intercept):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.owner, self.models, self.intercept, self.requests = files, owner, models, intercept, []
        tokenizer = Tokenizer.from_str(json.dumps(files["tokenizer.json"]))
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self.address = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *args):
        pass

    def route(self, path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": name, "owned_by": self.owner} for name in self.models]}
        if self.owner == "sglang" and path == "/server_info":
            return 200, {"version": "1.0.1"}
        if self.owner == "sglang" and path == "/tokenize":
            return 200, {"tokens": self.ids(body["prompt"] if "prompt" in body else self.prompt(body))}
        if path == "/v1/chat/completions":
            if self.owner != "sglang" and "max_tokens" in body:
                return 400, {"error": {"message": "Use 'max_completion_tokens' in place of 'max_tokens'."}}
            return 200, {"usage": {"prompt_tokens": len(self.ids(self.prompt(body)))}}
        return 404, {"detail": "Not Found"}

    def ids(self, text):
        return self.tokenizer.encode_batch([text], add_special_tokens=False)[0].ids

    def prompt(self, body):
        """Parts are joined by a space, arguments are parsed, and reasoning has one name."""

        def passed(message):
            content = message["content"]
            calls = [
                {**call, "function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
                for call in message.get("tool_calls", ())
            ]
            text = content if isinstance(content, str) else " ".join(part["text"] for part in content)
            return {**message, "content": text, "reasoning": None, "tool_calls": calls or None}

        config = self.files["tokenizer_config.json"]
        request = {
            "messages": list(map(passed, body["messages"])),
            "tools": body.get("tools"),
            "add_generation_prompt": True,
        }
        roles = {key: text for key, text in config.items() if key.endswith("_token")}
        return JinjaRunner({}).render(config["chat_template"], [request], roles)[0]


@contextmanager
def stand_in(files, owner="sglang", models=("chat",), intercept=lambda handler: None):
    with StandIn(files, owner, models, intercept) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
