"""Hub baselines, against a server on loopback. huggingface_hub reads its settings once, so each check is a process."""

import json
import subprocess
import sys

import huggingface_hub
import pytest

from tests.downloads import HUB, real
from tests.gate.repos import CHAT
from tests.scratch import environment, run, tokcompat
from tests.sources.hub_server import serving_hub

pytestmark = pytest.mark.slow

COMMIT = "a" * 40


@pytest.fixture
def hub(origin, tmp_path):
    """Main has drifted from a private model's tokenizer."""
    with serving_hub(tmp_path) as server:
        server.publish("team/chat", COMMIT, origin.read(f"{CHAT}/tokenizer.json"))
        origin.swap()
        origin.set(baseline={"hub": "team/chat", "revision": COMMIT})
        origin.commit()
        yield server


def check(repo, hub, status, **env):
    done = tokcompat("check", cwd=repo.root, status=status, **hub.env | env)
    return done.stdout + done.stderr


def check_impatiently(origin, hub):
    program = (
        "from tokcompat import cli; from tokcompat.core import limits; "
        "limits.REMOTE_ANSWER_SECONDS = 1; raise SystemExit(cli.main(['check']))"
    )
    env = environment(**hub.env, HF_HUB_ETAG_TIMEOUT=10**9)
    return subprocess.run([sys.executable, "-c", program], cwd=origin.root, env=env, capture_output=True, timeout=120)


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


def test_offline_a_cache_that_another_program_filled_is_not_taken_for_the_whole_repository(origin, hub):
    origin.swap()
    origin.resave()
    origin.commit()
    download = f"import huggingface_hub as h; h.hf_hub_download('team/chat', 'tokenizer.json', revision='{COMMIT}')"
    run(sys.executable, "-c", download, **hub.env)
    assert "tokenizer_config.json: It is not in the Hugging Face cache" in check(origin, hub, 2, HF_HUB_OFFLINE=1)

    cache = hub.env["HF_HUB_CACHE"] / "models--team--chat"
    (cache / ".no_exist" / COMMIT).mkdir(parents=True)
    for name in ("tokenizer_config.json", "added_tokens.json"):
        (cache / ".no_exist" / COMMIT / name).touch()
    shown = check(origin, hub, 0, HF_HUB_OFFLINE=1)
    assert "generation_config.json" in shown and "not in the cache" in shown and "added_tokens.json" not in shown

    if not hasattr(huggingface_hub, "get_cached_repo_tree"):
        pytest.skip("this huggingface_hub keeps no list of a repository's files")
    (cache / "trees").mkdir(exist_ok=True)
    for names, status in ((["tokenizer.json"], 0), (["tokenizer.json", "generation_config.json"], 2)):
        entry = {"size": len(origin.read(f"{CHAT}/tokenizer.json")) - 1, "blob_id": COMMIT}
        sizes = dict.fromkeys(names, entry)
        (cache / "trees" / f"{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": sizes}))
        assert ("generation_config.json" in check(origin, hub, status, HF_HUB_OFFLINE=1)) == bool(status)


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
    done = check_impatiently(origin, hub)
    assert done.returncode == 2
    assert b"did not answer" in done.stdout + done.stderr
    assert b"`dir` baseline" in done.stdout + done.stderr


def test_an_outage_suggests_no_baseline_for_a_model_that_is_served_from_the_hub(origin, hub):
    origin.set(path=f"hf:team/chat@{COMMIT}", baseline=None)
    hub.hangs_on = "/api/models"
    done = check_impatiently(origin, hub)
    assert b"did not answer" in done.stdout + done.stderr
    assert b"`dir`" not in done.stdout + done.stderr


@pytest.mark.real
def test_a_real_model_as_the_baseline(bare):
    name, revision = HUB["bert"]
    for file in real("bert").iterdir():
        bare.write(f"{CHAT}/{file.name}", file.read_bytes())
    bare.set(baseline={"hub": name, "revision": revision})
    bare.commit()
    report = json.loads(tokcompat("check", "--format=json", cwd=bare.root).stdout)
    assert report["tokenizers"][0]["comparisons"][0]["emep"]["overlap"] == 1
