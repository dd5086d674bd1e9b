"""A model's name and revision, as deploy files really hold them."""

from contextlib import closing

import pytest

from tests.scratch import environment
from tokcompat.core.errors import BrokenFile, NoTokenizer
from tokcompat.gate.configs import configured
from tokcompat.manifest import reader
from tokcompat.manifest.paths import HubFrom
from tokcompat.sources.git import Repository
from tokcompat.sources.snapshot import working_tree

PLAIN = "chat:\n  model: org/name\n  revision: abc\n"
DOCUMENTS = "kind: Service\n---\nchat: {model: org/name, revision: abc}\n---\nchat: {model: org/other, revision: abc}\n"
ARGUMENTS = "containers:\n- args:\n  - --model\n  - org/name\n  - --revision=abc\n"


def read(repo, file, content, name="chat.model", revision="chat.revision"):
    repo.write(file, content)
    with closing(Repository(repo.root, environment())) as repository:
        return configured(working_tree(repository, None)[0], HubFrom(file, name, revision))


@pytest.mark.parametrize(
    ("file", "content", "keys", "revision", "line"),
    [
        ("a.yaml", PLAIN, (), "abc", 3),
        ("a.yaml", PLAIN.replace("\n", "\r\n").encode("utf-16"), (), "abc", 3),
        ("a.yaml", PLAIN.replace("abc", "0123456"), (), "0123456", 3),
        ("a.yaml", PLAIN.replace("abc", "12e3456"), (), "12e3456", 3),
        ("a.yaml", PLAIN.replace("abc", ""), (), None, 3),
        ("a.yaml", PLAIN.replace("org/name", "hf://org/name@abc"), ("chat.model", None), "abc", 2),
        ("a.yml", "x: &x {revision: abc, model: no/no}\nchat:\n  <<: *x\n  model: org/name\n", (), "abc", 1),
        ("a.yaml", f"role: !Ref Role\n? [a]\n: b\nloop: &loop [*loop]\n{PLAIN}", (), "abc", 7),
        ("a.yaml", f"kind: Service\n---\n{PLAIN}---\n{PLAIN}", (), "abc", 5),
        ("a.yaml", DOCUMENTS, ("1.chat.model", "chat.revision"), "abc", 3),
        ("a.yaml", ARGUMENTS, ("containers.0.args.1", "containers[0].args[2]"), "abc", 5),
        ("a.yaml", "a:\n  x.io/model: org/name\n  x.io/rev: abc\n", ("a.x.io/model", 'a["x.io/rev"]'), "abc", 3),
        ("a.yaml", "a.b: org/name\na: {b: abc}\n", (r"a\.b", None), None, 1),
        ("a.json", '\ufeff{"chat": {\n\t"model": "org/name",\n\t"revision": 12e3456}}', (), "12e3456", 3),
        ("a.json", '[{"model": "org/name",\n"revision": null}]', ("0.model", "0.revision"), None, 2),
        ("a.toml", '# abc\nabc = "abc"\n[chat]\nmodel = "org/name"\nrevision = "abc"\n', (), "abc", 5),
        ("a.toml", "[[m]]\nr = 1234\n[[m]]\nn = 'org/name'\nr = 1234\n", ("m.1.n", "m.1.r"), "1234", 5),
        ("a.toml", "chat.model = 'org/name'\nchat.revision = 2024-08-26\n", (), "2024-08-26", 2),
        ("a.toml", "chat.model = 'org/name'\rchat.revision = 1.10\r", (), "1.10", 2),
    ],
)
def test_the_model_and_the_line_of_its_revision(bare, file, content, keys, revision, line):
    found = read(bare, file, content, *keys)
    assert (found.model, found.settings.get("revision", found.settings["model"]).line) == (("org/name", revision), line)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("a.yaml", DOCUMENTS, "different values on lines 3 and 5"),
        ("a.json", "", "It is empty."),
        ("a.yaml", "# Nothing yet", "There is no key `chat.model`."),
        ("a.json", "```json\n{}\n```", "Markdown fence"),
        ("a.toml", "a =\xa01", "no-break spaces"),
        ("a.yaml", PLAIN.replace("revision", "sha"), "There is no key `chat.revision`. `chat` has: model, sha."),
        ("a.yaml", PLAIN.replace("org/name", "${MODEL}"), "names no model on the Hub"),
        ("a.yaml", PLAIN.replace("org/name", "/models/chat"), "names no model on the Hub"),
        ("a.yaml", PLAIN.replace("org/name", "!Ref Model"), "has the tag !Ref"),
        ("a.yaml", PLAIN.replace("org/name", "{id: org/name}"), "go on to one of its keys: id"),
        ("a.yaml", PLAIN.replace("org/name", "org/name@def"), "give different revisions"),
        ("a.yaml", PLAIN.replace("abc", "a/../b"), "is no revision"),
        ("a.yaml", "{{- if .Values.on }}\n" + PLAIN, "Helm or Jinja template"),
        ("a.yaml", "[" * 100_000, "nested|nesting"),
        ("a.json", '{"chat": {},}', "not valid JSON"),
        ("a.toml", "chat.revision = 0123abc", "in quotes"),
    ],
)
def test_what_cannot_be_read_is_named(bare, file, content, words):
    with pytest.raises(NoTokenizer) as caught:
        read(bare, file, content)
    assert caught.value.path == file
    assert any(each in str(caught.value) for each in words.split("|"))


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("path: a, hub_from: {file: a, name: b}", "both `path` and `hub_from`"),
        ("chat_template: a", "The key `path` is missing"),
        ("hub_from: {file: a}", "Add `name: chat.model`"),
        ("hub_from: {file: a, name: b, revison: c}", "Did you mean `revision`"),
        ("hub_from: {file: ../a, name: b}", "leads out of the repository"),
        ("path: a, chat_template: /etc/a", "leads out of the repository"),
        ("path: 'hf:a/b/c'", "Write hf:ORG/NAME@REVISION"),
        ("path: 'https://huggingface.co/a/b'", "Write hf:ORG/NAME@REVISION"),
        ("path: 'hf:a/b@c', baseline: {git: v1}", "Write `hub: a/b`"),
        ("path: a, baseline: {dir: b, chat_template: c}", "needs `git`"),
    ],
)
def test_mistakes_in_the_manifest_are_named(entry, words):
    with pytest.raises(BrokenFile) as caught:
        reader.read(f"schema: 1\ntokenizers:\n  chat: {{version: 1.0.0, {entry}}}\n".encode(), "tokcompat.yaml")
    assert words in str(caught.value)
