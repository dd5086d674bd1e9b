import json
import re
from fractions import Fraction

import jsonschema
import pytest
import yaml

from tests.scratch import ROOT
from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile
from tokcompat.core.source import RankSettings
from tokcompat.core.verdict import Verdict
from tokcompat.manifest import reader
from tokcompat.manifest.contents import Version

CLEAN = """\
schema: 1
tokenizers:
  chat:
    path: models/chät
    version: 1.2.0
    baseline:
      git: "0123456"
    corpus: [eval/*.jsonl]
    policy:
      floor: CONDITIONALLY_COMPATIBLE
      rules: {token-added: INCOMPATIBLE}
      readers: {tokenizers: "0.20"}
waivers:
  - finding: "123456e78901"
    reason: rows moved
"""


def read(text):
    return reader.read(text if isinstance(text, bytes) else text.encode(), "tokcompat.yaml")


def refusal(text):
    with pytest.raises(BrokenFile) as caught:
        read(text)
    return caught.value


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        f"---\n{CLEAN}...\n",
        f"{CLEAN}---\n",
        CLEAN.replace('"', ""),
        CLEAN.replace("models/chät", "./models//chät/"),
        CLEAN.replace("models/chät", "models\\chät"),
        CLEAN.replace("1.2.0", "v1.2.0"),
        CLEAN.replace("CONDITIONALLY_COMPATIBLE", "Conditionally compatible").replace("INCOMPATIBLE", "incompatible"),
        CLEAN.replace("[eval/*.jsonl]", "eval/*.jsonl"),
        CLEAN.replace("123456e", "123456E"),
        f"{CLEAN}policy:\n",
        CLEAN.replace("path: ", "path: &again ").replace("version: ", "version: &again !!str "),
        json.dumps(yaml.safe_load(CLEAN)),
    ],
    ids=lambda saved: "",
)
def test_a_manifest_as_people_save_it_reads_like_the_clean_one(saved):
    assert read(saved) == read(CLEAN)


def test_values_that_yaml_takes_for_numbers_keep_their_text():
    manifest = read(CLEAN.replace('"', ""))
    chat = manifest.entries["chat"]
    assert (chat.pin.name, chat.policy.options.oldest_tokenizers) == ("0123456", "0.20")
    assert list(manifest.waivers) == ["123456e78901"]


@pytest.mark.parametrize(
    ("old", "new", "line", "phrase"),
    [
        ("schema: 1\n", "", 1, "`schema` is missing"),
        ("schema: 1", "schema: 2", 1, "reads only 1"),
        ("tokenizers:\n", "tokenisers:\n", 2, "Did you mean `tokenizers`?"),
        ("    version: 1.2.0\n", "", 3, "`version` is missing from `tokenizers.chat`"),
        ("version", "verison", 5, "Did you mean `version`?"),
        ("1.2.0", "1.10", 5, "Write 1.10.0"),
        ("1.2.0", "2024-13-45", 5, "a version of three numbers"),
        ("1.2.0", "", 5, "but is nothing"),
        ("1.2.0", "1.2.0\n    version: 2.0.0", 6, "`version` is repeated; it is also on line 5"),
        ("models/chät", "models/../../chat", 4, "leads out of the repository"),
        ("models/chät", "/etc", 4, "leads out of the repository"),
        ("models/chät", "C:\\models", 4, "leads out of the repository"),
        ("models/chät", '"models\\tok"', 4, "backslash starts an escape"),
        ("models/chät", '"models\\chat"', 4, "use single quotes"),
        ("models/chät", "!!python/object/apply:os.getcwd []", 4, "tag"),
        ("eval/*.jsonl", "../*.jsonl", 8, "leads out of the repository"),
        ("eval/*.jsonl", "*.jsonl", 8, "in quotes"),
        ('git: "0123456"', "git: --upload-pack=x", 7, "a commit id or a tag"),
        ('git: "0123456"', "dir: ../released", 7, "leads out of the repository"),
        ('git: "0123456"', "version: 1.0.0", 6, "exactly one of"),
        ('git: "0123456"', "git: v1\n      dir: released", 6, "exactly one of"),
        ('git: "0123456"', "git: v1\n      revision: abc", 8, "belongs to a `hub` baseline"),
        ("CONDITIONALLY_COMPATIBLE", "COMPATABLE", 10, "Did you mean `COMPATIBLE`?"),
        ("token-added", "tokens-added", 11, "Did you mean `token-added`?"),
        ("floor: CONDITIONALLY_COMPATIBLE", "max_token_growth: 0.02", 10, "For example: 2%"),
        ("floor: CONDITIONALLY_COMPATIBLE", "same_family_overlap: 101%", 10, "up to 100%"),
        ("corpus: [eval/*.jsonl]", "special_tokens: {a: -1}", 8, "a token ID"),
        ("123456e78901", "123456", 14, "12 hexadecimal digits"),
        ("rows moved", '" "', 15, "must be a reason"),
        ("schema: 1", "schema:\xa01", 2, "no-break spaces"),
        ("schema: 1", "```yaml\nschema: 1", 1, "Markdown fence"),
        ("    path:", "\tpath:", 4, "not tabs"),
        ("    version: 1.2.0\n", "<<<<<<< HEAD\n    version: 1.2.0\n=======\n", 5, "conflict markers"),
        ("waivers:", "---\nwaivers:", 14, "second YAML document"),
        ("rows moved", "rows\0moved", 15, "U+0000"),
        ("rows moved", "[" * 100_000, 15, "levels deep"),
        ("rows moved", "&loop [*loop]", 15, "no anchor before it"),
        (CLEAN, "", 1, "found nothing"),
        (CLEAN, "- chat", 1, "found a list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named_with_its_line_and_fix(old, new, line, phrase):
    error = refusal(CLEAN.replace(old, new))
    assert (error.path, error.line) == ("tokcompat.yaml", line), str(error)
    assert phrase in str(error)


def test_bytes_in_a_legacy_encoding_are_refused_by_line():
    error = refusal(CLEAN.encode("cp1252"))
    assert (error.line, error.fix) == (4, "Save it as UTF-8.")


def test_aliases_that_multiply_are_refused_without_being_written_out():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 10)]
    assert f"{limits.MANIFEST_VALUES:,} values" in refusal("\n".join(["l0: &l0 [x]", *levels])).cause


def test_aliases_cannot_nest_past_the_limit():
    levels = [f"l{n}: &l{n} [*l{n - 1}]" for n in range(1, 5000)]
    assert "levels deep" in refusal("\n".join(["l0: &l0 [x]", *levels])).cause


def test_aliases_and_merge_keys_share_settings():
    entries = read(
        "schema: 1\ntokenizers:\n"
        "  a: &first {path: a, version: 1.0.0, policy: {floor: compatible}}\n"
        "  b: {<<: *first, path: b}\n"
    ).entries
    assert (entries["b"].path, entries["b"].policy.floor) == ("b", Verdict.COMPATIBLE)


def test_an_entry_overrides_the_shared_policy_key_by_key():
    shared = "policy: {floor: COMPATIBLE, rules: {pad-is-eos: COMPATIBLE}, same_family_overlap: 99.5%}\n"
    policy = read(CLEAN + shared).entries["chat"].policy
    assert policy.floor is Verdict.CONDITIONALLY_COMPATIBLE
    assert policy.options.rules == {"pad-is-eos": Verdict.COMPATIBLE, "token-added": Verdict.INCOMPATIBLE}
    assert policy.options.same_family_overlap == Fraction(995, 1000)


def test_a_baseline_has_the_rank_settings_of_its_entry_unless_it_states_its_own():
    text = CLEAN.replace("corpus: [eval/*.jsonl]", "pattern: '\\S+'\n    special_tokens: {<|end|>: 300}")
    assert read(text).entries["chat"].pin.ranks == RankSettings("\\S+", (("<|end|>", 300),))
    own = text.replace("      git:", "      encoding: cl100k_base\n      git:")
    assert read(own).entries["chat"].pin.ranks == RankSettings(encoding="cl100k_base")


def test_what_is_sound_in_a_broken_manifest_is_salvaged():
    broken = CLEAN.replace("1.2.0", "1.10").replace("corpus", "corpsu").replace("token-added", "no-such-rule")
    chat = reader.salvage(broken.replace("schema: 1", "schema: 7").encode(), "tokcompat.yaml").entries["chat"]
    assert (chat.version, chat.policy.floor) == (Version(1, 10, 0), Verdict.CONDITIONALLY_COMPATIBLE)
    assert chat.pin.name == "0123456"


def test_the_manuals_examples_satisfy_the_reader_and_the_published_schema():
    schema = json.loads((ROOT / "schema" / "manifest.schema.json").read_bytes())
    jsonschema.Draft202012Validator.check_schema(schema)
    examples = re.findall(r"```yaml\n(schema: 1\n.*?)```", (ROOT / "docs" / "manifest.md").read_text("utf-8"), re.S)
    assert examples
    for example in examples:
        jsonschema.validate(yaml.safe_load(example), schema)
        assert read(example).entries
