"""`diff` of SmolLM2's folder against each real server, which runs on loopback."""

import json

from benchmarks.processes import TOKCOMPAT, medians
from tests.analysis.servers import llama_server, ollama, vllm
from tests.downloads import fetch

_GO = (
    '{{ if ne (index .Messages 0).Role "system" }}<|im_start|>system\n'
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)
_SERVERS = {
    "llama-server": lambda folder, files: llama_server(folder, files, pre="smollm"),
    "vllm-rs": vllm,
    "Ollama": lambda folder, files: ollama(folder, files, f'TEMPLATE """{_GO}"""', pre="smollm"),
}


def server_rows(scratch, runs, wanted):
    for name in filter(lambda name: wanted(f"server {name}"), _SERVERS):
        files = {path.name: json.loads(path.read_bytes()) for path in fetch("smollm2").glob("*.json")}
        with _SERVERS[name](scratch / name, files) as address:
            (cost,) = medians([([*TOKCOMPAT, "diff", fetch("smollm2"), address], scratch, 0)], runs)
        yield name, f"{cost.seconds:.1f} s"
