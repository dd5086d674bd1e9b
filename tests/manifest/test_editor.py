import re

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tokcompat.core.errors import BrokenFile, TokcompatError
from tokcompat.manifest import reader
from tokcompat.manifest.editor import edit, inline

CHAT = ("tokenizers", "chat")
BUMP = {(*CHAT, "version"): "2.0.0"}
PIN = {(*CHAT, "baseline"): {"git": "1234567", "path": "m"}}
FROM_DIR_TO_GIT = {(*CHAT, "baseline", "dir"): None, (*CHAT, "baseline", "git"): "abc1234"}
HEAD = "schema: 1  # é\ntokenizers:\n  chat:"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.mark.parametrize(
    ("before", "edits", "after"),
    [
        ("\n    version:   1.0.0   # kept\n", BUMP, "\n    version:   2.0.0   # kept\n"),
        ("\n    version: '1.0.0'", BUMP, "\n    version: '2.0.0'"),
        ('\n    version: "v1.0.0"', BUMP, '\n    version: "v2.0.0"'),
        ("\n    path: m\n\n# end\n", {("runtime",): "uv.lock"}, "\n    path: m\nruntime: uv.lock\n\n# end\n"),
        ("\n    corpus:\n    - a  # 🎉\n", BUMP, "\n    corpus:\n    - a  # 🎉\n    version: 2.0.0\n"),
        (" {path: m,  # a\n  }", BUMP, " {path: m, version: 2.0.0,  # a\n  }"),
        ("\n    baseline:\n    path: m", PIN, '\n    baseline: {git: "1234567", path: m}\n    path: m'),
        ("\n    version:\n      1.0.0\n", BUMP, "\n    version:\n      2.0.0\n"),
        ("\n    version: >-\n      1.0.0\n\n    path: m\n", BUMP, "\n    version: 2.0.0\n\n    path: m\n"),
        (" {path: 模型, version: 1.0.0}", BUMP, " {path: 模型, version: 2.0.0}"),
        (
            "\n    path: m  # a\n\n# b\n",
            PIN,
            '\n    path: m  # a\n    baseline:\n      git: "1234567"\n      path: m\n\n# b\n',
        ),
        (" { path: m }", PIN, ' { path: m, baseline: {git: "1234567", path: m} }'),
        (
            "\n    baseline:\n      dir: r\n      path: m\n",
            FROM_DIR_TO_GIT,
            "\n    baseline:\n      path: m\n      git: abc1234\n",
        ),
        (
            "\n    baseline:\n      dir: r  # why\n",
            FROM_DIR_TO_GIT,
            "\n    baseline:\n      # why\n      git: abc1234\n",
        ),
        ("\n    baseline: {dir: r}\n", FROM_DIR_TO_GIT, "\n    baseline: {git: abc1234}\n"),
        ("\n    <<: {version: 1.0.0}\n", BUMP, "\n    <<: {version: 1.0.0}\n    version: 2.0.0\n"),
    ],
)
@pytest.mark.parametrize(("codec", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_other_byte_stays(before, edits, after, codec, newline):
    before, after = ((HEAD + text).replace("\n", newline).encode(codec) for text in (before, after))
    assert edit(before, "tokcompat.yaml", edits) == after


def test_a_big_endian_file_stays_so():
    before, after = (f"\ufeff{HEAD} {{version: {major}.0.0}}".encode("utf-16-be") for major in (1, 2))
    assert edit(before, "tokcompat.yaml", BUMP) == after


def test_a_value_that_other_entries_share_is_left_for_the_author():
    text = f"{HEAD} {{path: a, version: &shared 1.0.0}}\n  code: {{path: b, version: *shared}}\n".encode()
    with pytest.raises(TokcompatError, match=r"by hand: set tokenizers\.chat\.version to 2\.0\.0"):
        edit(text, "tokcompat.yaml", BUMP)
    assert edit(text, "tokcompat.yaml", {("tokenizers", "code", "version"): "2.0.0"}) == text.replace(
        b"*shared", b"2.0.0"
    )


texts = st.text(min_size=1, max_size=8) | st.sampled_from(["no", "1e5", "010", "1.10", "~", "<<", "a: b", "2024-01-01"])
# PyYAML writes a key with a line break in the `? key` form, which the editor leaves to the author.
names = texts.filter(str.isprintable)
values = st.recursive(texts, lambda inner: st.dictionaries(names, inner, min_size=1, max_size=3), max_leaves=5)


@seeded
@given(values)
def test_a_written_value_reads_back_the_same_in_plain_yaml(value):
    assert yaml.safe_load(f"key: {inline(value)}") == {"key": value}


@seeded
@given(
    entries=st.dictionaries(names, st.dictionaries(names, values, min_size=1, max_size=3), min_size=1, max_size=3),
    layout=st.fixed_dictionaries(
        {
            "default_flow_style": st.sampled_from([True, False, None]),
            "default_style": st.sampled_from(['"', "'"]),
            "indent": st.integers(2, 6),
            "line_break": st.sampled_from(["\n", "\r\n"]),
        }
    ),
    data=st.data(),
)
@pytest.mark.slow
def test_edits_change_what_they_name_and_nothing_else_in_any_layout(entries, layout, data):
    content = yaml.safe_dump({"tokenizers": entries}, **layout).encode()
    edits = {}
    for name, entry in entries.items():
        changes = data.draw(st.dictionaries(st.sampled_from(sorted(entry)), st.none() | values)) | {"added": "x"}
        edits |= {("tokenizers", name, key): value for key, value in changes.items()}
        entries[name] = {key: value for key, value in (entry | changes).items() if value is not None}
    assert yaml.safe_load(edit(content, "tokcompat.yaml", edits)) == {"tokenizers": entries}


SOUND = f"{HEAD}\n    path: m\n    version: 1.0.0  # now\n    baseline: {{dir: r, version: 1.0.0}}\n"
pieces = st.sampled_from([*"\n\r\t #:,-?&*!|>'\"{}[]\\\x85\u2028\ufeff", "&a ", "*a", "<<: ", "\n  ", "---\n", ""])


@seeded
@given(st.lists(st.tuples(st.integers(0, len(SOUND)), st.integers(0, 3), pieces), min_size=1, max_size=3))
@example([(SOUND.index("1.0.0"), 0, "&a ")])
@example([(SOUND.index("# now"), 0, "\n  ")])
def test_damaged_text_is_refused_or_edited_correctly(damage):
    text = SOUND
    for start, length, piece in damage:
        text = text[:start] + piece + text[start + length :]
    try:
        entries = reader.read(text.encode(), "tokcompat.yaml").entries
    except BrokenFile as error:
        assert error.path == "tokcompat.yaml" and error.fix
        assert reader.salvage(text.encode(), "tokcompat.yaml").path == "tokcompat.yaml"
        return
    for name, entry in entries.items():
        try:
            edited = edit(text.encode(), "tokcompat.yaml", {("tokenizers", name, "version"): "7.0.0"})
        except TokcompatError as error:
            # Only an anchor, a merge key or a `? key` excuses the editor.
            assert re.search(r"[&?]|<<", text) and error.fix.startswith("Edit it by hand")
        else:
            now = reader.read(edited, "tokcompat.yaml").entries[name]
            assert (str(now.version), now.path, now.pin) == ("7.0.0", entry.path, entry.pin)
