"""Real git repositories that hold a tiny tokenizer, and the edits that people make to them."""

import json
import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import yaml

from tests.scratch import environment
from tokcompat import gate
from tokcompat.gate.change import find_change
from tokcompat.gate.manifests import read_manifests
from tokcompat.gate.pairing import listed_pairs
from tokcompat.gate.target import open_checkout
from tokcompat.reports import text
from tokcompat.sources.git import Repository

CHAT = "models/chat"
WORDS = ["[UNK]", "the", "cat", "dog", "sat", "ran", "on", "mat", "red", "blue"]
# Enough words that adding one leaves the overlap above the EMEP flow's threshold.
WORDS += [f"word{number}" for number in range(90)]
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"


class Repo:
    def __init__(self, root):
        self.root = Path(root)

    @classmethod
    def create(cls, root, branch="main"):
        root.mkdir(parents=True)
        repo = cls(root)
        repo.git("init", "--template=", f"--initial-branch={branch}")
        # As on GitHub and GitLab.
        repo.git("config", "uploadpack.allowAnySHA1InWant", "true")
        repo.git("config", "uploadpack.allowFilter", "true")
        return repo

    def copy(self, root):
        return Repo(shutil.copytree(self.root, root, symlinks=True))

    def clone(self, root, *options, **env):
        self.git("clone", "--template=", *options, self.root.as_uri(), root, **env)
        return Repo(root)

    def git(self, *args, may_fail=False, **env):
        done = subprocess.run(
            ["git", *map(str, args)], cwd=self.root, env=environment(**env), capture_output=True, encoding="utf-8"
        )
        assert may_fail or not done.returncode, done.stderr
        return done.stdout.strip()

    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=Change")
        return self.head()

    def branch(self, name="feature"):
        self.git("switch", "--force-create", name)

    def squash_into_main(self):
        """The tree of the branch lands on main in a commit of its own, and a fresh branch starts there."""
        self.git("add", "--all")
        commit = self.git("commit-tree", self.git("write-tree"), "-p", "main", "-m", "Squashed")
        self.git("update-ref", "refs/heads/main", commit)
        self.git("reset", "--soft", "main")
        return commit

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, path="tokcompat.yaml"):
        return (self.root / path).read_bytes().decode()

    def remove(self, path):
        (shutil.rmtree if (self.root / path).is_dir() else Path.unlink)(self.root / path)

    def move(self, old, new):
        (self.root / new).parent.mkdir(parents=True, exist_ok=True)
        (self.root / old).rename(self.root / new)

    def duplicate(self, old, new):
        shutil.copytree(self.root / old, self.root / new)

    def add_tokenizer(self, folder=CHAT):
        vocabulary = {word: index for index, word in enumerate(WORDS)}
        tokenizer = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor", "decoder"))
        tokenizer |= {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
        tokenizer["model"] = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}
        self.write(f"{folder}/tokenizer.json", json.dumps(tokenizer, indent=1))

    @contextmanager
    def _tokenizer(self, folder):
        data = json.loads(self.read(f"{folder}/tokenizer.json"))
        yield data
        self.write(f"{folder}/tokenizer.json", json.dumps(data, indent=1))

    def swap(self, one="cat", other="dog", folder=CHAT):
        """INCOMPATIBLE."""
        with self._tokenizer(folder) as data:
            vocabulary = data["model"]["vocab"]
            vocabulary[one], vocabulary[other] = vocabulary[other], vocabulary[one]

    def append(self, word="bird", folder=CHAT):
        """CONDITIONALLY_COMPATIBLE."""
        with self._tokenizer(folder) as data:
            data["model"]["vocab"][word] = len(data["model"]["vocab"])

    def resave(self, folder=CHAT):
        """COMPATIBLE."""
        self.write(f"{folder}/tokenizer.json", self.read(f"{folder}/tokenizer.json") + "\n")

    @contextmanager
    def manifest(self):
        exists = (self.root / "tokcompat.yaml").exists()
        data = yaml.safe_load(self.read()) if exists else {"schema": 1, "tokenizers": {}}
        yield data
        self.write("tokcompat.yaml", yaml.safe_dump(data, sort_keys=False))

    def set(self, name="chat", **keys):
        """Set keys of an entry, making it if need be. None removes a key."""
        with self.manifest() as data:
            entry = data["tokenizers"].get(name, {"path": CHAT, "version": "1.0.0"}) | keys
            data["tokenizers"][name] = {key: value for key, value in entry.items() if value is not None}

    def drop(self, name="chat"):
        with self.manifest() as data:
            return data["tokenizers"].pop(name)

    def waive(self, *fingerprints):
        with self.manifest() as data:
            data.setdefault("waivers", []).extend({"finding": each, "reason": "rows moved"} for each in fingerprints)

    def check(self, *, staged=False, target=None, manifest=None, within=".", **env):
        cwd = self.root / within
        return gate.check(staged=staged, target=target, manifest=manifest, cwd=cwd, env=environment(**env))

    def fingerprints(self, against="target"):
        """Of what the check finds now against one reference."""
        compared = [
            each for outcome in self.check().tokenizers for each in outcome.comparisons if against in each.against
        ]
        return [finding.fingerprint for each in compared for finding in each.comparison.findings if finding.verdict]


@contextmanager
def only_pair(repo):
    with closing(Repository(repo.root, environment())) as repository:
        checkout = open_checkout(repository, {}, staged=False, manifest=None)
        change = find_change(checkout, None)
        (pair,) = listed_pairs(change, read_manifests(change))
        yield pair


def expect(report, status, *phrases):
    """Assert the exit status, and that the report as a person reads it holds these phrases."""
    shown = text.render(report)
    assert report.exit_status == status, shown
    for phrase in phrases:
        assert phrase in shown, shown
    return report


def codes(report):
    return {note.code for note in (*report.notes, *(note for each in report.tokenizers for note in each.notes))}


def checkout(origin, commit, folder):
    """What actions/checkout leaves: one commit deep, and no other branch."""
    clone = Repo.create(folder / "checkout", branch="unborn")
    clone.git("remote", "add", "origin", origin.root.as_uri())
    clone.git("fetch", "--no-tags", "--depth=1", "origin", commit)
    clone.git("switch", "--detach", commit)
    return clone


def github(folder, name, sha, **payload):
    (folder / "event.json").write_text(json.dumps({"repository": {"default_branch": "main"}, **payload}))
    return {"GITHUB_EVENT_NAME": name, "GITHUB_SHA": sha, "GITHUB_EVENT_PATH": folder / "event.json"}
