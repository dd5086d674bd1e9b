"""A template of our own that handles every kind of conversation soundly, to be edited by the tests."""

import tempfile
from pathlib import Path

from tests.comparing import compared

SOUND = """\
{%- if messages[0].role != 'system' %}
{{- '<|start|>system\\nYou are helpful.<|end|>' }}
{%- endif %}
{%- for tool in tools or [] %}
{{- '<tool>' + tool | tojson + '</tool>' }}
{%- endfor %}
{%- for document in documents or [] %}
{{- '<document>' + document.text + '</document>' }}
{%- endfor %}
{%- for m in messages %}
{{- '<|start|>' + m.role + '\\n' }}
{%- if m.reasoning_content %}
{{- '<think>' + m.reasoning_content + '</think>' }}
{%- endif %}
{%- if m.content is string or not m.content %}
{{- (m.content or '') + '\\n' }}
{%- else %}
{%- for part in m.content %}{{ part.text }}{% endfor %}
{%- endif %}
{%- for call in m.tool_calls or [] %}
{{- '<tool_call>' + call.function.name }}
{{- call.function.arguments | tojson }}
{{- '</tool_call>' }}
{%- endfor %}
{{- '<|end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}
{{- '<|start|>assistant\\n' }}
{%- endif %}
"""
REWORDED = ("You are helpful.", "You are kind.")
NEEDS_CONTENT = ("(m.content or '') +", "m.content +")
ONE_FLAW_EACH = {
    "template-fails": NEEDS_CONTENT,
    "prompt-prefix-broken": ("assistant\\n'", "assistant\\n<think></think>'"),
    "prompt-drops-content": ("in m.tool_calls or []", "in (m.tool_calls or [])[:1]"),
    "prompt-repeats-content": (
        "{%- endif %}\n{%- for tool",
        "{%- else %}{{ messages[0].content }}{% endif %}\n{%- for tool",
    ),
    "call-not-json": ("arguments | tojson }}", "arguments | tojson }}}"),
    "prompt-leaks-repr": ("arguments | tojson", "arguments"),
    "markers-unbalanced": (" + '</think>'", ""),
}
MARKED = (
    ("{%- for m in messages %}", "{%- macro turn(m) %}"),
    ("{{- '<|start|>' + m.role + '\\n' }}\n", ""),
    (
        "{{- '<|end|>' }}\n{%- endfor %}",
        "{{- '<|end|>' }}\n{%- endmacro %}{% for m in messages %}{{ '<|start|>' + m.role + '\\n' }}"
        "{% if m.role == 'assistant' %}{% generation %}{{ turn(m) }}{% endgeneration %}"
        "{% else %}{{ turn(m) }}{% endif %}{% endfor %}",
    ),
)


def edit(*replacements, template=SOUND):
    for old, new in replacements:
        assert template.count(old) == 1, old
        template = template.replace(old, new)
    return template


def saved(folder, **templates):
    paths = [Path(folder, f"{name}.jinja") for name in templates]
    for path, text in zip(paths, templates.values(), strict=True):
        path.write_text(text, encoding="utf-8")
    return paths


def between(old, new, **options):
    with tempfile.TemporaryDirectory() as folder:
        return compared(*saved(folder, old=old, new=new), **options)


def by_rule(comparison):
    return {finding.rule: finding for finding in comparison.findings}


def differing(comparison):
    return {kind: outcome for kind, outcome in comparison.conversations.items() if outcome != "same"}
