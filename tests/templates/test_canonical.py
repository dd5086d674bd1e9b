"""Every step of the canonical form, held to real rendering on templates that are made at random."""

import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jinja2 import nodes

from tests.templates import rewrites
from tests.templates.spelling import source_of
from tokcompat.runtimes.builtin.run_jinja import JinjaRunner, new_environment
from tokcompat.templates.child import form, variables
from tokcompat.templates.child.canonical import normalize
from tokcompat.templates.child.inference import ONLY_TEXT
from tokcompat.templates.child.tasks import are_equivalent

RUNNER = JinjaRunner({})
RUNNER.environment.filters["only_text"] = lambda value: "" + value
CONVERSATIONS = [
    {"messages": [{"role": role, **fields} for role in roles], **given}
    for roles in (["user"], ["a", "user", "<"])
    for fields in ({}, {"content": "a"}, {"content": ["<"]})
    for given in ({}, {"x": "<", "y": 0}, {"x": 1, "y": "a", "tools": [1]})
]
_VALUES = (
    *("'a'", "'<'", "''", "'user'", "1", "true", "none", "[]", "x", "x", "y", "tools", "m", "m.role", "m.role"),
    *("m.content", "m.get('content')", "messages[0].role", "messages[2].role", "messages[1:]", "ns.n", "loop.last"),
    *("loop.index0", "f()", "f(x)", "loop.first", "loop.index", "0"),
)
_OPERATIONS = (
    *("({} + {})", "({} + 'b' + {})", "({} ~ {})", "({} == {})", "({} != {})", "({} < {})", "({} and {})"),
    *("({} or {})", "(not {})", "({} if {} else {})", "({} if {})", "({} in ['user', 'a'])", "({} not in {})"),
    *("({} is defined)", "({} is undefined)", "({} is string)", "({} | trim)", "({} | length)", "({} | safe)"),
    *("({}).role", "({} <= {})", "({} > {})", "({} - {})", "({} is none)", "({} | default({}))"),
)


def random_template(chance):
    def value(depth=2):
        if depth == 0 or chance.random() < 0.45:
            return chance.choice(_VALUES)
        return chance.choice(_OPERATIONS).format(*(value(depth - 1) for _ in range(3)))

    def block(depth):
        return "".join(statement(depth) for _ in range(chance.choice([0, 1, 1, 1, 2, 3])))

    def statement(depth):
        name = chance.choice(["x", "y", "m", "ns.n"])
        simple = ["t", f"{{{{ {value()} }}}}", f"{{{{ {value(1)} }}}}", f"{{% set {name} = {value(1)} %}}"]
        if depth == 0 or chance.random() < 0.5:
            return chance.choice(simple)
        one, other = block(depth - 1), block(depth - 1)
        return chance.choice(
            [
                f"{{% if {value()} %}}{one}{{% endif %}}",
                f"{{% if {value()} %}}{one}{{% else %}}{other}{{% endif %}}",
                f"{{% if {value(1)} %}}{one}{{% elif {value(1)} %}}{chance.choice([one, other])}{{% endif %}}",
                f"{{% if {value(1)} %}}ab{one}{other}{{% else %}}ac{other}{{% endif %}}",
                f"{{% if m.role == 'user' %}}{one.replace('m.role', repr('user'))}{{% else %}}{one}{{% endif %}}",
                f"{{% if {value(1)} %}}{other}{{% continue %}}{{% endif %}}" if depth == 2 else one,
                f"{{% for m in messages %}}{one}{{% endfor %}}",
                f"{{% set {name} %}}{one}{{% endset %}}",
                f"{{% generation %}}{one}{{% endgeneration %}}",
            ]
        )

    macro = "{% macro f(y='d') %}{% set ns.n = ns.n ~ 'f' %}{{ x }}{{ y }}{% endmacro %}"
    body = f"{block(1)}{{% for m in messages %}}{block(2)}{statement(2)}{{% endfor %}}{block(1)}"
    return f"{{% set ns = namespace(n='') %}}{macro}{body}"


def prompts(template):
    rendered = RUNNER.render(template, CONVERSATIONS, {})
    RUNNER.compile.cache_clear()
    return [each if isinstance(each, str) else None for each in rendered]


def proven(old, new):
    return are_equivalent(RUNNER, old, new, {}, with_marks=False)


SEEDS = st.integers(0, 2**32)


@settings(max_examples=100, deadline=None)
@given(SEEDS)
def test_the_canonical_tree_renders_as_the_template_does(seed):
    template = random_template(random.Random(seed))
    tree = new_environment().parse(template)
    hidden = variables.hidden_names(tree)
    variables.drop_marks(tree)
    normalize(tree)
    # The form lists these names beside the tree, because the tree alone does not settle them.
    assume(hidden == variables.hidden_names(tree) == [])
    assert prompts(source_of(tree.body).replace(ONLY_TEXT, "only_text")) == prompts(template)


@pytest.mark.parametrize("rewrite", [*rewrites.HARMLESS, *rewrites.EDITS])
@settings(max_examples=10, deadline=None)
@given(SEEDS)
def test_what_is_proven_renders_the_same(rewrite, seed):
    chance = random.Random(seed)
    old = random_template(chance)
    try:
        new = rewrites.rewritten(old, rewrite, chance)
    except rewrites.NoPlace:
        return
    assert not proven(old, new) or prompts(old) == prompts(new)


def in_loop(body):
    return f"{{% for m in messages %}}{body}{{% endfor %}}"


def branches(test, one="A", other="B"):
    return f"{{% if {test} %}}{one}{{% else %}}{other}{{% endif %}}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{{ 'a' + m.content + 'bc' }}", "{{ 'a' + m.content + 'b' + 'c' }}"),
        ("{{ 'a' + m.content + 'b' }}", "a{{ m.content + 'b' }}"),
        ("{{ '<' + m.role + '>' }}", "<{{ m.role }}>"),
        ("{{ '<' + m.role + m.content | trim }}", "{{ '<' ~ m.role }}{{ m.content | trim }}"),
        ("{{ 'a' ~ m.content }}", "a{{ m.content }}"),
        ("{{ m.content + 'a' }}", "{% set end = 'a' %}{{ m.content + end }}"),
        ("{{ m.role }}{{ m.role }}", "{% set role = m.role %}{{ role }}{{ role }}"),
        (
            "{% macro f() %}a{% endmacro %}{{ f() }}",
            "{% macro f() %}{{ end }}{% endmacro %}{% set end = 'a' %}{{ f() }}",
        ),
        ("a", "{% set end %}a{% endset %}{{ end }}"),
        ("a", "{% set unused = messages | length %}{% set other = m.content %}a"),
        ("{% set x = y + 1 %}{{ x }}", "{% set x = 0 %}{% set x = y + 1 %}{{ x }}"),
        (branches("m.role == 'a'"), branches("'a' == m.role")),
        (branches("x == m.content"), branches("m.content == x")),
        (branches("x > 1"), branches("1 < x")),
        (branches("loop.first"), branches("loop.index0 == 0")),
        (branches("loop.index > 1 and x"), branches("x and not loop.first")),
        (branches("messages | length > 1"), branches("messages | count <= 1", "B", "A")),
        (branches("x is defined and x"), branches("x")),
        (branches("x", "{{ raise_exception('No.') }}"), branches("x", "{{ raise_exception('Not ' + m.role) }}")),
        (branches("x != none"), branches("x is not none")),
        ("{{ 'a' + x + m.content }}", "{% set text = x + m.content %}{{ 'a' + text }}"),
        ("{{ x.y.z }}", "{% set inner = x.y %}{{ inner.z }}"),
        ("a", "{% set u = namespace(n=1) %}{% set v = m.content | trim %}{% set w = loop.index - 1 %}a"),
        ("a", "{% set u = messages[1:] %}{% set v = x | default('a') %}a"),
        (
            branches("m.role == 'user'", "A", branches("m.role == 'a'", "B", "C")),
            branches("m.role == 'a'", "B", branches("m.role == 'user'", "A", "C")),
        ),
        (branches("m.role == 'a'"), branches("m.role != 'a'", "B", "A")),
        (branches("x and y.z"), branches("not x or not y.z", "B", "A")),
        (branches("x is defined"), branches("x is undefined", "B", "A")),
        (branches("m.role in ['a', 'user']"), branches("m.role == 'user' or m.role == 'a'")),
        (branches("x"), "{{ 'A' if x else 'B' }}"),
        (branches("x", "A", branches("y", "B", "C")), "{% if x %}A{% elif y %}B{% else %}C{% endif %}"),
        (branches("x", branches("y.z", "A", ""), ""), branches("x and y.z", "A", "")),
        (branches("x", "<a>", "<b>"), "<" + branches("x", "a", "b") + ">"),
        (branches("m.role == 'user'", "<user>", "{{ '<' + m.role + '>' }}"), "<{{ m.role }}>"),
        (branches("x or y"), "{% if x %}A{% elif y %}A{% else %}B{% endif %}"),
        ("{% set z = x + 'a' %}{{ z }}", "{% generation %}{% set z = x + 'a' %}{{ z }}{% endgeneration %}"),
    ],
)
def test_a_tidied_template_is_proven_the_same(old, new):
    assert prompts(in_loop(old)) == prompts(in_loop(new))
    assert proven(in_loop(old), in_loop(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (in_loop("{{ 'a' + m.content }}"), in_loop("a{{ m.content }}")),
        ("{{ '<' + x | safe }}", "<{{ '' + x | safe }}"),
        ("{% set z = 'a' | safe %}{{ '<' + z + '<' }}", "{% set z = 'a' | safe %}{{ '<' + z }}<"),
        ("a", "{% set unused = x + 1 %}a"),
        ("a", "{% set unused = messages[2].role %}a"),
        ("a", "{% if x.y %}{% endif %}a"),
        (
            in_loop(branches("m.role == 'a'", in_loop("a"), in_loop("{{ m.role }}"))),
            in_loop(in_loop("{{ m.role }}")),
        ),
        (branches("x and x.y"), branches("x.y and x")),
        (
            "{% macro f() %}a{% endmacro %}{{ f() }}",
            "{% macro f() %}{{ end }}{% endmacro %}{{ f() }}{% set end = 'a' %}",
        ),
        ("{{ x and y }}", "{{ y and x }}"),
        ("{{ not not x }}", "{{ x }}"),
        ("{% set z = x.y %}" + branches("x", "{{ z }}"), branches("x", "{{ x.y }}")),
        ("{% set z = x + 1 %}{% set x = 1 %}{{ x + 1 }}", "{{ 1 + 1 }}"),
        (in_loop("{% set z = x + 1 %}{% continue %}{{ z }}"), in_loop("{% continue %}{{ x + 1 }}")),
        ("a", "{% set unused = loop.first %}a"),
        (branches("x is defined and x.y and x"), branches("x.y and x")),
        (in_loop(branches("loop.index == 0")), in_loop(branches("loop.first"))),
        ("{% set z = x %}{% set x = 2 %}{{ z }}", "{% set x = 2 %}{{ x }}"),
        ("{% if y %}{% set x = 'a' %}{% endif %}{{ x }}", "a"),
        ("{% generation %}{% set x = 'a' %}{% endgeneration %}{{ x }}", "{% set x = 'a' %}{{ x }}"),
        (in_loop("{{ x }}"), in_loop("{{ x }}") + "{% set x = 1 %}"),
        ("{% set z = x %}" + in_loop("{{ z }}") + "{% set x = 1 %}", in_loop("{{ x }}") + "{% set x = 1 %}"),
        (branches("x", "{{ 1 }}", "{{ true }}"), "{{ 1 }}"),
        (
            "{% set ns = namespace(n=1) %}{% set z = ns.n %}{% set ns.n = 2 %}{{ z }}",
            "{% set ns = namespace(n=1) %}{% set ns.n = 2 %}{{ ns.n }}",
        ),
    ],
)
def test_what_only_looks_like_tidying_is_not(old, new):
    assert prompts(old) != prompts(new)
    assert not proven(old, new)


def test_the_serial_form_is_the_released_one():
    template = "{% with a = 1 %}{% generation %}{{ a.b }}{% endgeneration %}{% endwith %}{{ x | f(y=-1) }}"
    tree = new_environment().parse(template)
    inner = ascii(tree.body[0]).replace("runtimes.builtin.run_jinja", "engines.run_jinja")
    assert form.serial_forms(tree, {})[0] == ascii(
        [
            ("statement", inner, [("a", ""), ("a", "")]),
            ("print", ("Filter", ("Name", "x"), "f", [], [("Keyword", "y", ("Neg", ("Const", 1)))], None, None)),
        ]
    )
    assert all(fields.split() == list(getattr(nodes, name).fields) for name, fields in form._FIELDS.items())
