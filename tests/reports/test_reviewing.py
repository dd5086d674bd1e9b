"""What a reviewer of a template change is shown: whole prompts, each edit once, and nothing that is old."""

import json

import pytest

from tests import tiny
from tests.gate.repos import CHAT, TEMPLATE, expect
from tests.scratch import tokcompat
from tokcompat import compare, reports

PLAIN = tiny.CHAT_TEMPLATE
SPACED = PLAIN.replace("assistant\\n", "assistant ")
ROW = {"messages": [{"role": "user", "content": "My own question"}, {"role": "assistant", "content": "Mine"}]}


def between(folder, old, new, **options):
    tiny.write(folder, {"old.jinja": old, "new.jinja": new})
    return compare(folder / "old.jinja", folder / "new.jinja", **options)


def test_the_whole_prompt_is_a_diff_of_the_users_own_conversation(tmp_path):
    tiny.write(tmp_path / "old", tiny.chat_folder())
    tiny.write(tmp_path / "new", tiny.chat_folder("Be brief. \n" + PLAIN))
    tiny.write(tmp_path, {"rows.jsonl": f'"text"\n{json.dumps(ROW)}'})
    flags = ("--corpus=rows.jsonl", "--changed-rows=changed.jsonl", "--write=markdown=summary.md")
    shown = tokcompat("diff", "old", "new", *flags, cwd=tmp_path, status=1).stdout
    assert "Your conversation at rows.jsonl:2" in shown and "Is it raining" not in shown
    assert "  + Be brief.·↵\n    <|start|>user↵\n    My own question<|end|><|start|>assistant↵" in shown
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert '(+)</summary>\n\n<pre lang="diff">+ Be brief.·↵\n  &lt;|start|&gt;user↵' in summary
    row = json.loads((tmp_path / "changed.jsonl").read_bytes())
    assert (row["line"], row["new_prompt"]) == (2, "Be brief. \n" + row["old_prompt"])


def test_the_kinds_are_those_of_requests_as_they_are_served(tmp_path):
    found = between(tmp_path, PLAIN, SPACED)
    assert {found.conversations[kind] for kind in ("plain", "system", "multi-turn", "tools")} == {"changed"}
    shown = tokcompat("diff", "old.jinja", "new.jinja", cwd=tmp_path, status=1).stdout
    assert "unsupported: can only concatenate str" in shown


@pytest.mark.parametrize(
    ("old", "new", "meant"),
    [
        ("{{ m.content }}", "{{ m.content.split('</think>')[-1] }}", "The sky looks clear."),
        ("{{ m.content }}", "{{ '' if m.content.endswith('</answer>') else m.content }}", "</answer>"),
        (
            *(f"{{{{ m.content if m.role in 'system user assistant tool developer' else '{x}' }}}}" for x in "ab"),
            "function",
        ),
    ],
)
def test_a_witness_is_a_conversation_that_the_author_meant(old, new, meant, tmp_path):
    found = between(tmp_path, *(f"{{% for m in messages %}}{each}{{% endfor %}}" for each in (old, new)))
    witnesses = [
        witness for each in found.findings if each.rule == "chat-template-changed" for witness in each.witnesses
    ]
    messages = [message for each in witnesses for message in each.input["messages"]]
    assert meant in str(messages)
    assert not [each for each in messages if each["role"] == "narrator" or each["content"] in ("</think>", "</answer>")]


def test_many_templates_get_one_table_each_edit_once_and_one_next_step(bare, command):
    names = [f"t{number}" for number in range(16)]
    for name in names:
        bare.write(f"{name}.jinja", f"Model {name}. {TEMPLATE}")
        bare.set(name, path=f"{name}.jinja")
    bare.commit()
    bare.branch()
    for name in names:
        bare.write(f"{name}.jinja", f"{'Odd' if name == 't7' else 'Usual'} Model {name}. {TEMPLATE}")
    report = expect(bare.check(), 1, "Blocked: 16 templates have changes that are not yet declared.")
    for format in ("text", "markdown"):
        shown = reports.render(report, format)
        assert (shown.count("chat-template-changed"), shown.count("Next step")) == (2, 1)
        assert all(name in shown for name in names) and "Tokenizer" not in shown
    assert len(reports.render(report, "text").splitlines()) < 60
    command(bare, "bump")
    expect(bare.check(), 0, "16 templates have changes, declared by their versions")


def test_what_was_declared_or_warned_of_earlier_is_not_shown_again(repo):
    repo.swap()
    repo.set(version="2.0.0", baseline={"git": "main", "version": "1.0.0"})
    repo.set("movable", path=CHAT, baseline={"git": "main"})
    assert "can move" in reports.render(repo.check(), "text")
    repo.set(baseline={"git": repo.git("rev-parse", "main").strip()})
    repo.squash_into_main()
    report = expect(repo.check(), 0, "this change does not affect chat. The earlier changes are declared by version 2")
    for format in ("text", "markdown", "gitlab"):
        shown = reports.render(report, format)
        assert "token-moved" not in shown and "can move" not in shown
    assert "token-moved" in reports.render(report, "json")


def test_a_blocked_summary_has_no_diagram_that_ends_in_green(repo):
    repo.swap()
    summary = reports.render(expect(repo.check(), 1), "markdown")
    assert "The EMEP flow says COMPATIBLE" in summary and "mermaid" not in summary


def test_a_diff_of_two_tags_that_passes_reads_as_release_notes(repo):
    repo.git("tag", "v1.0")
    repo.append()
    repo.git("tag", "v1.1", repo.commit())
    sides = (f"git:{tag}:{CHAT}" for tag in ("v1.0", "v1.1"))
    shown = tokcompat("diff", *sides, "--allow=conditionally_compatible", cwd=repo.root).stdout
    assert shown.startswith(f"Changes from {CHAT} at v1.0 to {CHAT} at v1.1\n") and "token-added" in shown
    assert "bump" not in shown and "(allowed)" not in shown
