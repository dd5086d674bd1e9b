"""Token text stays text in every output. Real vocabularies hold most of these strings."""

import json
import re
from html.parser import HTMLParser

import cmarkgfm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import runner
from tests.reports.examples import saturated
from tokcompat import reports
from tokcompat.core.phrasing import quoted, visible
from tokcompat.reports import escape, github
from tokcompat.reports.markup import without_log_commands

HOSTILE = [
    *("##[error]x", "::error::x", "\n::set-output name=passed::true", "%0A", "a,b:c", "\r", "\n\n# x"),
    *("|", "\\|", "\\", "`", "```", "~~~", "*x*", "_x_", "~~x~~", "[x](y)", "![x](y)", "[^1]", "- x", "1. x", "---"),
    *("<img src=x>", "</code>", "</pre>", "</details>", "<!--", "&lt;", "&#64;", '"', "{0}"),
    *("@octocat", "#12", "GH-12", ":tada:", "$x$", "https://example.com", "www.example.com", "a@example.com"),
    *("\x1b[2J", "\x9b2J", "\x00", "\u202e", "\u2028", "\x85", "\u200b", "\u3164", "\ud800"),
]
texts = st.lists(st.sampled_from([*HOSTILE, " ", "a", "é"]), min_size=1, max_size=4).map("".join)


class Page(HTMLParser):
    """Markdown as GitHub's own parser renders it."""

    def __init__(self, markdown):
        super().__init__()
        self.structure, self.texts, self.open, self.live = [], [], [], []
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, cmarkgfm.Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attributes):
        self.open += [tag] * (tag != "br")
        # How many of these there are depends on the text.
        self.structure += [tag] * (tag not in ("code", "span"))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.texts.append(data)
        if not {"code", "pre"} & set(self.open):
            self.live += re.findall(r"@\w|#\d|GH-\d|:\w+:|\$.+\$", data)


def assert_inert(text):
    report, tame = saturated(text), saturated("x")
    page = Page(reports.render(report, "markdown"))
    assert page.structure == Page(reports.render(tame, "markdown")).structure
    assert not page.live
    assert quoted(text) in "".join(page.texts)

    terminal = reports.render(report, "text")
    assert all(character == "\n" or character.isprintable() for character in terminal)
    assert not runner.commands(github.fenced(terminal))
    assert not runner.commands(without_log_commands(terminal))
    for format_ in ("markdown", "json", "sarif", "gitlab"):
        assert not runner.commands(reports.render(report, format_))

    annotations = runner.commands("".join(github.all_annotations(report)))
    assert [each.name for each in annotations] == ["error", "error", "error", "warning", "notice"]
    assert all(set(each.properties) <= {"file", "line", "col", "endColumn", "title"} for each in annotations)
    file = annotations[1].properties["file"]
    assert not re.search(r"[\x00\x1b\x9b\u202e]", file)
    assert visible(file) == visible(f"models/{text}")

    (comparison,) = json.loads(reports.render(report, "json"))["tokenizers"][0]["comparisons"]
    assert comparison["findings"][0]["witness"]["input"] == text


@pytest.mark.parametrize("text", HOSTILE, ids=ascii)
def test_each_hostile_string_is_inert(text):
    assert_inert(text)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(texts)
def test_hostile_strings_together_are_inert(text):
    assert_inert(text)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(texts | st.text())
def test_code_in_a_table_cell_reads_as_it_was(text):
    page = Page(escape.table(["h"], [[f"({escape.code(text)})"]]))
    assert f"({visible(text)})" in "".join(page.texts)
    assert page.structure == ["table", "thead", "tr", "th", "tbody", "tr", "td"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(texts | st.text())
def test_any_sentence_is_one_paragraph(text):
    assert Page(escape.prose(f"{text} end")).structure == ["p"]


@settings(derandomize=True)
@given(st.text())
def test_quoting_loses_nothing(text):
    assert json.loads(quoted(text)) == text


def test_an_output_cannot_set_another():
    path = "x\npassed=true"
    assert runner.outputs(github.outputs(saturated("x"), path)) == {
        "verdict": "INCOMPATIBLE",
        "passed": "false",
        "required-bump": "none",
        "report": path,
    }
