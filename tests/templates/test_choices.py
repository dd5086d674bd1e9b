"""Holds our account of what vLLM and SGLang conclude from a template's source to their own functions."""

import __future__

import ast
import functools
import logging
import os
from collections import deque

import jinja2
import pytest

from tests.downloads import real
from tests.scratch import ROOT
from tokcompat.templates.choices import servers_choices
from tokcompat.templates.syntax import walk

pytestmark = pytest.mark.programs

LOOP = "{% for part in PARTS %}{{ part.text }}{% endfor %}"
WRITTEN = [
    f"{start}{{% for {name} in {messages} %}}{LOOP.replace('PARTS', parts)}{{% endfor %}}"
    for name in ("message", "m", "turn")
    for parts in (f"{name}.content", f"{name}['content'][1:] | list", "content", f"{name}.parts")
    for start, messages in (("", "messages"), ("{% set rest = messages[1:] %}", "rest"), ("{# vision #}", "others"))
] + [
    f"{{% macro show(it) %}}{LOOP.replace('PARTS', 'it')}{{% endmacro %}}"
    f"{{% for turn in messages %}}{{{{ show({given}) }}}}{{% endfor %}}{{# 'developer' #}}"
    for given in ("turn.content", "it=turn.content", "turn.parts")
]


def functions(path):
    """A module's functions, without the imports that need a GPU's packages."""
    from transformers.utils import chat_template_utils

    file = ROOT / ".venv-servers" / path
    if not file.exists():
        assert not os.environ.get("TOKCOMPAT_REQUIRE_REAL"), f"there is no {file}"
        pytest.skip("`make test-real` installs the servers' source")
    body = [node for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.FunctionDef)]
    scope = {"jinja2": jinja2, "hf_chat_utils": chat_template_utils, "logger": logging.getLogger(__name__)}
    scope |= {"lru_cache": functools.lru_cache, "overload": id, "deque": deque}
    exec(compile(ast.Module(body, []), file, "exec", __future__.annotations.compiler_flag), scope)
    return scope


def test_each_choice_is_the_servers_own():
    vllm, sglang = functions("vllm/renderers/hf.py"), functions("sglang/srt/parser/jinja_template_utils.py")
    published = [path for name in ("templates", "axolotl-templates") for path in real(name).glob("*.jinja")]
    seen = set()
    for source in (*WRITTEN, *(path.read_text(encoding="utf-8") for path in published)):
        theirs = {
            ("vLLM", "loop"): vllm["_detect_content_format"](source, default="string") == "openai",
            ("vLLM", "developer"): vllm["_detect_developer_role_support"](source),
            ("SGLang", "word or loop"): sglang["detect_jinja_template_content_format"](source) == "openai",
        }
        assert servers_choices(source, list(walk(vllm["_try_extract_ast"](source).body))) == theirs, source
        seen |= theirs.items()
    assert len(seen) == 6
