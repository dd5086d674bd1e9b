"""Chat templates with no vocabulary beside them."""

import pytest
import yaml

from tests.downloads import real
from tests.gate.repos import CHAT, TEMPLATE, codes, expect

LONE = "templates/tool_use.jinja"
REWORDED = TEMPLATE.replace(": ", " says ")
BROKEN = TEMPLATE.replace("{% endfor %}", "")
CRASHING = TEMPLATE.replace("message.content", "message.content.text.strip()")
CONFLICT = f"<<<<<<< HEAD\n{TEMPLATE}\n=======\n{REWORDED}\n>>>>>>> main\n"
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


def test_after_init_an_edit_is_allowed_and_a_crash_is_not(templates):
    templates.write(LONE, REWORDED)
    expect(templates.check(), 0, "chat-template-changed", "allowed by the policy")
    templates.write(LONE, CRASHING)
    templates.set("tool_use.jinja", version="2.0.0")
    expect(templates.check(), 1, "template-fails")


def test_an_edit_is_blocked_then_declared_and_pinned(templates, command):
    templates.set("tool_use.jinja", policy=None)
    templates.squash_into_main()
    expect(templates.check(), 0)
    templates.write(LONE, TEMPLATE.replace("{{ message.role }}", "{{message.role}}"))
    expect(templates.check(), 0)
    templates.write(LONE, REWORDED)
    assert len(expect(templates.check(), 1, "chat-template-changed", LONE).tokenizers) == 1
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
    templates.set("tool_use.jinja", baseline={"dir": "released"}, policy=None)
    assert len(templates.check().tokenizers) == 1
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
def test_a_template_without_an_entry_is_checked(repo, path, has_manifest):
    if not has_manifest:
        repo.remove("tokcompat.yaml")
    repo.write(path, TEMPLATE)
    repo.squash_into_main()
    for content, status in (
        (REWORDED, 0),
        (TEMPLATE.replace("message.content", "1"), 1),
        (CRASHING, 1),
        (BROKEN, 2),
        (CONFLICT, 2),
    ):
        repo.write(path, content)
        expect(repo.check(), status, path)


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (TEMPLATE, 0),
        (TEMPLATE.replace("message.content", "message.content[0].text.strip()"), 0),
        ("{% if messages[0].role == 'system' %}{{ raise_exception('No') }}{% endif %}" + TEMPLATE, 0),
        (CRASHING, 1),
        (TEMPLATE + "{% if add_generation_prompt %}{{ 'assistant' + 1 }}{% endif %}", 1),
        (BROKEN, 2),
    ],
)
@pytest.mark.parametrize("path", [LONE, ".prompts/chat.jinja", "new/chat_template.jinja"])
def test_a_template_that_arrives_must_render(repo, path, content, status):
    if path.startswith("new/"):
        repo.add_tokenizer("new")
    repo.write(path, content)
    expect(repo.check(), status, *["template-fails"] * (status == 1))


def test_a_template_without_an_entry_may_move_but_not_go(repo):
    repo.write(LONE, TEMPLATE)
    repo.squash_into_main()
    repo.move(LONE, "chat.j2")
    expect(repo.check(), 0, f"{LONE} is taken to be chat.j2")
    repo.write("chat.j2", CRASHING)
    expect(repo.check(), 1, "template-fails")
    repo.remove("chat.j2")
    expect(repo.check(), 1, "no longer a chat template")


def test_the_first_check_of_a_collection_names_the_template_that_does_not_compile(bare, command):
    bare.write(LONE, TEMPLATE)
    bare.write("templates/other.jinja", BROKEN)
    bare.commit()
    command(bare, "init")
    assert not codes(expect(bare.check(), 0, "Not checked: templates/other.jinja."))
    bare.commit()
    assert not expect(bare.check(), 0).not_checked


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
