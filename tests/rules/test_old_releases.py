"""Each threshold of the reader rule, against the release at it and the release before it. Needs Python 3.10 or 3.11."""

import json
import os
import subprocess
import sys
from functools import cache

import pytest

from tests import tiny
from tests.comparing import GONE, edited
from tests.downloads import CACHE
from tokcompat.rules.readers import needs
from tokcompat.runtimes.load import load
from tokcompat.sources.folder import from_path

pytestmark = pytest.mark.installs

OLD_METASPACE = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
BPE, WORDS = tiny.byte_bpe(), tiny.wordlevel()
LLAMA = edited(tiny.metaspace_bpe(), ("pre_tokenizer", OLD_METASPACE), ("decoder", None))
UNIGRAM = edited(tiny.unigram(), ("pre_tokenizer", OLD_METASPACE), ("decoder", None))
FALLBACK = [[f"<0x{byte:02X}>", 0.0] for byte in range(256)]
CHAT, CONFIG = tiny.chat_folder(), "tokenizer_config.json"
IN_FILE = edited(CHAT, (CONFIG, "chat_template", GONE), ("chat_template.jinja", "x"))

# Library, the release before the threshold, the first one at it, and files that need it.
THRESHOLDS = [
    ("tokenizers", "0.13.2", "0.13.3", LLAMA),
    (
        "tokenizers",
        "0.13.3",
        "0.14.0",
        edited(UNIGRAM, ("model", "byte_fallback", True), ("model", "vocab", lambda rows: rows + FALLBACK)),
    ),
    ("tokenizers", "0.15.2", "0.19.0", edited(WORDS, ("pre_tokenizer", tiny.METASPACE))),
    ("tokenizers", "0.19.0", "0.19.1", edited(BPE, ("model", "merges", []), ("model", "ignore_merges", True))),
    (
        "tokenizers",
        "0.19.1",
        "0.20.0",
        edited(BPE, ("model", "merges", lambda merges: [each.split() for each in merges])),
    ),
    ("tokenizers", "0.19.1", "0.20.0", edited(BPE, ("pre_tokenizer", None), ("normalizer", {"type": "ByteLevel"}))),
    ("tokenizers", "0.21.1", "0.21.2", edited(WORDS, ("pre_tokenizer", {"type": "FixedLength", "length": 3}))),
    ("transformers", "4.46.3", "4.47.0", IN_FILE),
    ("transformers", "4.51.3", "4.52.1", {**IN_FILE, "additional_chat_templates/rag.jinja": "y"}),
    ("transformers", "4.57.6", "5.0.0", edited(CHAT, (CONFIG, "extra_special_tokens", ["<|start|>"]))),
    ("transformers", "4.57.6", "5.0.0", edited(CHAT, (CONFIG, "tokenizer_class", "TokenizersBackend"))),
]
READ = {
    "tokenizers": "Tokenizer.from_file('tokenizer.json').encode('the cat \\u2603').ids",
    "transformers": "AutoTokenizer.from_pretrained('.').chat_template",
}


@cache
def installed(library, version):
    folder = CACHE / f"{library}-{version}-python{sys.version_info.minor}"
    if not folder.exists():
        alone = ["--no-deps"] * (library == "tokenizers")
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", *alone, "--target", folder]
        subprocess.run([*command, f"{library}=={version}"], check=True)
    return folder


def read_by(library, version, folder):
    """What a release makes of the files, or None if it fails. No version means the installed one."""
    name = READ[library].partition(".")[0]
    code = f"import json; from {library} import {name}; print(json.dumps({READ[library]}))"
    environment = os.environ | ({"PYTHONPATH": str(installed(library, version))} if version else {})
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else None


@pytest.mark.parametrize(
    ("library", "before", "first", "files"), THRESHOLDS, ids=[" ".join(row[:3]) for row in THRESHOLDS]
)
def test_a_threshold_is_where_the_real_releases_part(tmp_path, library, before, first, files):
    claimed = [need.version for need in needs(load(from_path(tiny.write(tmp_path, files)))) if need.library == library]
    assert first.startswith(max(claimed))
    today = read_by(library, None, tmp_path)
    assert today is not None
    assert read_by(library, first, tmp_path) == today
    assert read_by(library, before, tmp_path) != today
