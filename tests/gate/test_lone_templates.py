"""Chat templates with no vocabulary beside them."""

import pytest
import yaml

from tests.downloads import real
from tests.gate.repos import CHAT, TEMPLATE, codes, expect

LONE = "templates/tool_use.jinja"
REWORDED = TEMPLATE.replace(": ", " says ")
BROKEN = TEMPLATE.replace("{% endfor %}", "")
OTHER_JINJA = {
    "roles/web/templates/nginx.conf.j2": "server_name {{ inventory_hostname }};",
    "roles/web/templates/motd.j2": "{% for line in messages %}{{ line }} {{ ansible_role_name }}{% endfor %}",
    "web/chat.html.jinja": TEMPLATE,
    "web/chat.jinja2": '{% for m in messages %}<div class="{{ m.role }}">{{ m.content }}</div>{% endfor %}',
    "web/flash.jinja": '{% extends "base" %}{% block a %}{{ messages[0].role }}{% endblock %}',
    "{{cookiecutter.name}}/chat.jinja": TEMPLATE,
    "scaffold/prompt.jinja": "{{ cookiecutter.name }}{% raw %}" + TEMPLATE + "{% endraw %}",
    "chart/values.yaml.j2": "template: {% raw %}{{ bos_token }}" + TEMPLATE + "{% endraw %}",
    "prompts/summary.jinja": "Summarize the messages for this role: {{ text }}",
    "node_modules/lib/chat.jinja": TEMPLATE,
}


def listed(repo):
    return {entry["path"] for entry in yaml.safe_load(repo.read())["tokenizers"].values()}


@pytest.fixture
def templates(bare, command):
    """On main: a template, and a manifest that pins it. A new branch is checked out."""
    bare.write(LONE, TEMPLATE)
    bare.commit()
    command(bare, "init")
    bare.commit()
    bare.branch()
    return bare


def test_an_edit_is_blocked_then_declared_and_pinned(templates, command):
    expect(templates.check(), 0)
    templates.write(LONE, TEMPLATE.replace("{{ message.role }}", "{{message.role}}"))
    expect(templates.check(), 0)
    templates.write(LONE, REWORDED)
    assert "template-not-covered" not in codes(expect(templates.check(), 1, "chat-template-changed", LONE))
    assert "1.0.0 → 1.1.0" in command(templates, "bump")
    expect(templates.check(), 0)
    commit = templates.squash_into_main()
    command(templates, "pin")
    assert commit in templates.read()
    expect(templates.check(), 0)


def test_a_deletion_blocks_and_a_rename_does_not(templates):
    templates.move(LONE, "templates/tools.j2")
    expect(templates.check(), 1, "no longer a chat template")
    templates.set("tool_use.jinja", path="templates/tools.j2")
    expect(templates.check(), 0)


def test_a_folder_of_released_templates_is_a_baseline(templates):
    templates.write("released/tool_use.jinja", REWORDED)
    templates.set("tool_use.jinja", baseline={"dir": "released"})
    assert "template-not-covered" not in codes(templates.check())
    templates.squash_into_main()
    expect(templates.check(), 1, "chat-template-changed")


def test_a_template_that_does_not_compile_is_stopped_unless_it_is_merged(templates):
    templates.write("templates/new.jinja", BROKEN)
    templates.set("new", path="templates/new.jinja")
    expect(templates.check(), 2, "templates/new.jinja")
    templates.drop("new")
    templates.squash_into_main()
    templates.set("new", path="templates/new.jinja")
    expect(templates.check(), 0, "already broken")
    templates.write(LONE, BROKEN)
    expect(templates.check(), 2, LONE)


@pytest.mark.parametrize("path", [LONE, "a.j2", "b/Qwen2.5.jinja2", f"{CHAT}/tools.jinja", "c/chat_template.jinja"])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_template_without_an_entry_only_warns(repo, path, has_manifest):
    if not has_manifest:
        repo.remove("tokcompat.yaml")
    repo.write(path, TEMPLATE)
    repo.squash_into_main()
    for content in (BROKEN, "<<<<<<< HEAD\n"):
        repo.write(path, content)
        assert "template-not-covered" in codes(expect(repo.check(), 0, path))


def test_copying_an_override_and_editing_the_original_is_still_checked(repo):
    repo.write(LONE, TEMPLATE)
    repo.set(baseline=None, chat_template=LONE)
    repo.squash_into_main()
    repo.write("copy.jinja", TEMPLATE)
    repo.set(chat_template="copy.jinja")
    expect(repo.check(), 0)
    repo.write(LONE, REWORDED)
    expect(repo.check(), 1, f"left at {LONE}")


def test_init_adds_chat_templates_and_leaves_other_jinja_alone(repo, command):
    for path, content in OTHER_JINJA.items():
        repo.write(path, content)
    assert not codes(expect(repo.check(), 0))
    lone = {LONE, "a.j2", "b.jinja2", f"{CHAT}/tools.jinja", "serve/chat_template.jinja"}
    for path in (*lone, f"{CHAT}/chat_template.jinja", f"{CHAT}/additional_chat_templates/rag.jinja", "own.jinja"):
        repo.write(path, TEMPLATE)
    repo.set(chat_template="own.jinja")
    command(repo, "init", "--add")
    assert listed(repo) == {CHAT, *lone}
    assert "every tokenizer already" in command(repo, "init", "--add")


@pytest.mark.real
def test_init_finds_every_template_of_trl(bare, command):
    files = {f"templates/{file.name}": file for file in real("templates").iterdir()}
    for path, file in files.items():
        bare.write(path, file.read_bytes())
    command(bare, "init")
    assert listed(bare) == {path for path in files if path.endswith(".jinja")}
