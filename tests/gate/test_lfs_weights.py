"""Weights in Git LFS: the author, who has them, and CI, which has pointers, get the same answer."""

import json
import shutil

import pytest

from tests import tiny
from tests.comparing import edited
from tests.formats.writers import gguf, gguf_keys
from tests.gate.repos import CHAT, Repo, expect
from tests.sources.lfs_server import TOKEN, serving
from tokcompat.core.limits import MIB

pytestmark = pytest.mark.slow

BPE = tiny.byte_bpe()
KEYS = gguf_keys(BPE)
GGUF, SAFETENSORS = f"{CHAT}/model.gguf", f"{CHAT}/model.safetensors"
FIRST, SECOND = KEYS["tokens"][-11:-9]
SWAPPED = edited(BPE, ("model", "vocab", lambda ids: ids | {FIRST: ids[SECOND], SECOND: ids[FIRST]}))


def model(keys=KEYS, template=None, weights=bytes(MIB)):
    return gguf(keys, template)["model.gguf"] + weights


def safetensors(rows):
    header = json.dumps({"wte.weight": {"dtype": "F32", "shape": [rows, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(MIB)


CHANGES = {
    "files-disagree": (f"{CHAT}/tokenizer.json", lambda: json.dumps(SWAPPED)),
    "chat-template-changed": (GGUF, lambda: model(template="{{ messages[0].content }}")),
    "ids-exceed-embedding": (SAFETENSORS, lambda: safetensors(100)),
}


@pytest.fixture
def origin(tmp_path):
    if not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not installed")
    origin = Repo.create(tmp_path / "origin")
    origin.git("lfs", "install", "--local", "--skip-repo")
    origin.write(".gitattributes", "*.gguf filter=lfs -text\n*.safetensors filter=lfs -text\n")
    origin.write(f"{CHAT}/tokenizer.json", json.dumps(BPE))
    origin.write(GGUF, model())
    origin.write(SAFETENSORS, safetensors(len(KEYS["tokens"])))
    origin.set()
    origin.commit()
    return origin


def propose(origin, path, content, *options):
    """Commit a change on a branch, and return a clone of it that has only pointers."""
    origin.branch()
    origin.write(path, content)
    origin.commit()
    origin.git("switch", "main")
    clone = origin.clone(origin.root.with_name("clone [1]"), "--branch=feature", *options)
    origin.git("switch", "feature")
    return clone


@pytest.mark.parametrize("rule", CHANGES)
@pytest.mark.parametrize("options", [(), ("--filter=blob:none",)])
def test_fingerprints_do_not_depend_on_what_is_checked_out(origin, rule, options):
    path, content = CHANGES[rule]
    clone = propose(origin, path, content(), *options)
    expect(clone.check(), 1, "disagree" if rule == "files-disagree" else rule)
    assert clone.fingerprints() == origin.fingerprints()
    assert not list(clone.root.glob(".git/lfs/objects/*/*/*")) and not clone.git("status", "--porcelain")


@pytest.mark.parametrize("beside_another", [True, False])
def test_a_change_to_weights_alone_downloads_little_more_than_the_headers(origin, beside_another):
    # A header that takes more than one request.
    keys = KEYS | {"notes": "x" * MIB}
    origin.write(GGUF, model(keys, weights=bytes(96 * MIB)))
    if not beside_another:
        origin.set(path=GGUF)
    origin.commit()
    clone = propose(origin, GGUF, model(keys, weights=b"\1" * 96 * MIB))
    with serving(origin) as server:
        clone.git("config", "lfs.url", server.url)
        expect(clone.check(), 2, GGUF, "could not be downloaded")
        # As actions/checkout leaves its credentials.
        clone.git("config", f"http.{server.url}/.extraheader", f"Authorization: {TOKEN}")
        expect(clone.check(), 0)
    assert 2 * MIB < sum(server.sent) < 64 * MIB


def test_weights_out_of_reach_are_named(origin):
    clone = propose(origin, f"{CHAT}/tokenizer.json", json.dumps(BPE, indent=1))
    origin.remove(".git/lfs/objects")
    expect(clone.check(), 0, '"model.gguf"', '"model.safetensors"', "could not be read")
