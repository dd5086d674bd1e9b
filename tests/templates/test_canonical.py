"""Every step of the canonical form, held to real rendering on templates that are made at random."""

import os
import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jinja2 import nodes

from tests.templates import rewrites
from tests.templates.generated import random_template, template_with_a_variable, template_with_calls
from tests.templates.spelling import source_of
from tokcompat.runtimes.runners.run_jinja import JinjaRunner, new_environment
from tokcompat.templates.equivalence import form, variables
from tokcompat.templates.equivalence.canonical import is_understood, normalize
from tokcompat.templates.equivalence.inference import ONLY_TEXT
from tokcompat.templates.tasks import are_equivalent

RUNNER = JinjaRunner({})
RUNNER.environment.filters["only_text"] = lambda value: "" + value
CONVERSATIONS = [
    {"messages": [{"role": role, **fields} for role in roles], **given}
    for roles in (["user"], ["a", "user", "<"])
    for fields in ({}, {"content": "a"}, {"content": ["<"]})
    for given in ({}, {"x": "<", "y": 0}, {"x": 1, "y": "a", "tools": [1]})
]


def prompts(template, conversations=CONVERSATIONS):
    rendered = RUNNER.render(template, conversations, {})
    RUNNER.compile.cache_clear()
    return [each if isinstance(each, str) else None for each in rendered]


def working(generate, chance, conversations=CONVERSATIONS):
    """A template with its prompts. One that always raises would make any proof look right."""
    while True:
        template = generate(chance)
        if any(rendered := prompts(template, conversations)):
            return template, rendered


def proven(old, new):
    return are_equivalent(RUNNER, old, new, {}, with_marks=False)


SEEDS = st.integers(0, 2**32)


@settings(max_examples=100, deadline=None)
@given(SEEDS)
@pytest.mark.slow
def test_the_canonical_tree_renders_as_the_template_does(seed):
    template, expected = working(random_template, random.Random(seed))
    tree = new_environment().parse(template)
    assume(is_understood(tree))
    hidden = variables.hidden_names(tree)
    variables.drop_marks(tree)
    normalize(tree)
    # The form lists these names beside the tree, because the tree alone does not settle them.
    assume(hidden == variables.hidden_names(tree) == [])
    assert prompts(source_of(tree.body).replace(ONLY_TEXT, "only_text")) == expected


@pytest.mark.parametrize(
    ("generate", "kinds", "count", "least_proven"),
    [
        (random_template, rewrites.HARMLESS, 50, 0.8),
        (random_template, rewrites.EDITS, 50, 0.1),
        (template_with_a_variable, [rewrites.inline_variable], 200, 0.4),
        (template_with_a_variable, [rewrites.split_concatenation, rewrites.swap_operands], 150, 0.3),
        (template_with_a_variable, [rewrites.split_literal], 60, 0.5),
        (template_with_calls, rewrites.OF_CALLS, 100, 0.3),
    ],
)
@pytest.mark.slow
def test_what_is_proven_renders_the_same(generate, kinds, count, least_proven):
    """The seeds are fixed, so that the share is too. PROOF_ROUNDS=100 tries a hundred times as many."""
    continued = [] if generate is random_template else [{**CONVERSATIONS[3], "continue_final_message": True}]
    conversations, verdicts, wrong = CONVERSATIONS + continued, [], []
    for seed in range(count * int(os.environ.get("PROOF_ROUNDS", "1"))):
        chance = random.Random(seed)
        old, expected = working(generate, chance, conversations)
        if new := next(rewrites.variants(old, kinds, chance), (None, None))[1]:
            verdicts.append(proven(old, new))
            wrong += [(old, new)] if verdicts[-1] and prompts(new, conversations) != expected else []
    assert wrong == []
    assert sum(verdicts) >= least_proven * len(verdicts) > 0


def in_loop(body):
    return f"{{% for m in messages %}}{body}{{% endfor %}}"


NS, WRITE = "{% set ns = namespace(n=1) %}", "{% set ns.n = ns.n + 1 %}"
WRITER = NS + "{% macro w() %}" + WRITE + "{{ ns.n }}{% endmacro %}"
CALLS_F = "{% macro g() %}{{ f() }}{% endmacro %}{% set h = [g] | list %}"
ITERATOR = "{% set g = messages | map(attribute='role') %}"


def macro(parameters, call, body="{{ a }}/{{ b }}", before=""):
    return f"{before}{{% macro f({parameters}) %}}{body}{{% endmacro %}}" + in_loop(f"{{{{ {call} }}}}")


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
        (
            "{% if x %}{% macro f(a) %}{{ a }}{% endmacro %}{% endif %}{{ f(1) }}",
            "{% if x %}{% macro f(a) %}{{ a }}{% endmacro %}{% endif %}{{ f(a=1) }}",
        ),
        (NS + "{% set z = ns | string %}{{ m.role }}{{ z }}", NS + "{{ m.role }}{{ ns | string }}"),
        (NS + WRITE + "{{ [ns] }}{% set z = m.content %}{{ z }}", NS + WRITE + "{{ [ns] }}{{ m.content }}"),
        ("{% set outer = loop %}{{ outer.index ~ 'a' }}", "{% set outer = loop %}{{ outer.index }}a"),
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
        # A namespace that is printed whole
        (NS + "{% set z = ns | string %}" + WRITE + "{{ z }}", NS + WRITE + "{{ ns | string }}"),
        (NS + "{% set l = [ns] %}{% set z = l ~ '' %}" + WRITE + "{{ z }}", NS + WRITE + "{{ [ns] ~ '' }}"),
        (NS + "{% set z = '%s' % ns %}" + WRITE + "{{ z }}", NS + WRITE + "{{ '%s' % ns }}"),
        (WRITER + "{{ ns ~ w() }}", WRITER + "{{ ns }}{{ w() }}"),
        (WRITER + "{{ ns ~ 'a' ~ w() }}", WRITER + "{{ (ns ~ 'a') + w() }}"),
        ("a", "{% set unused = namespace(n=1e999) %}a"),
        # Constants that Jinja computes while it compiles
        ("{% set s = -1 %}{{ s ** y }}", "{{ (-1) ** y }}"),
        ("{% set s = 1 - 2 %}{{ s ** y }}", "{{ (1 - 2) ** y }}"),
        ("{% set s = none %}{{ s[1:] }}", "{{ none[1:] }}"),
        ("{% set s = 1e308 %}{{ s * 10 > y }}", "{{ 1e308 * 10 > y }}"),
        # Iterators
        (ITERATOR + "{{ ('a' in g) == ('user' in g) }}", ITERATOR + "{{ ('user' in g) == ('a' in g) }}"),
        (
            ITERATOR + "{{ ('' if 'a' in g else 'b') in ['a', 'b'] }}",
            ITERATOR + "{{ ('' if 'a' in g else 'b') == 'a' or ('' if 'a' in g else 'b') == 'b' }}",
        ),
        (
            ITERATOR + "{% for r in g %}{{ g | list }}{% endfor %}",
            ITERATOR + "{% for r in g %}{% set unused = loop.last %}{{ g | list }}{% endfor %}",
        ),
        (
            in_loop("{% set z = loop.index %}{{ loop | first | length }}{{ z }}"),
            in_loop("{{ loop | first | length }}{{ loop.index }}"),
        ),
        # A `set` block writes into anything
        (in_loop("{% set m.n %}a{% endset %}"), in_loop("{% set m.n = 'a' %}")),
        # Macros as values
        ("{% macro f() %}{% endmacro %}{{ f.name }}", "{% macro g() %}{% endmacro %}{{ g.name }}"),
        (
            CALLS_F + "{% macro f() %}{{ z }}{% endmacro %}{{ h[0]() }}{% set z = 1 %}{{ f() }}",
            CALLS_F + "{% macro f() %}{{ z }}{% endmacro %}{% set z = 1 %}{{ h[0]() }}{{ f() }}",
        ),
        # A mention further out keeps an inner scope from hiding the caller's value
        (
            in_loop(in_loop("{{ x }}") + "{% set x = 1 %}"),
            in_loop(in_loop("{{ x }}") + "{% set x = 1 %}") + "{% set unused = x %}",
        ),
    ],
)
def test_what_only_looks_like_tidying_is_not(old, new):
    assert prompts(old) != prompts(new)
    assert not proven(old, new)


@pytest.mark.parametrize(
    ("parameters", "old", "new", "before"),
    [
        ("a, b", "f(m.role, x)", "f(m.role, b=x)", ""),
        ("a, b", "f(m.role, x.y)", "f(b=x.y, a=m.role)", ""),
        ("a, b", "f(m | list, tools | join)", "f(b=tools | join, a=m | list)", ""),
        ("a, b", "f(w(), w())", "f(a=w(), b=w())", WRITER),
        ("a, b", "f(w(), m.role)", "f(b=m.role, a=w())", WRITER),
        ("a, b", "f(g(), g() | trim)", "f(b=g() | trim, a=g())", "{% macro g() %}" + NS + WRITE + "{% endmacro %}"),
        ("a, b=none", "f(x)", "f(x, none)", ""),
        ("a=-1, b=[]", "f()", "f(b=[], a=-1)", ""),
        ("a, b=2", "f(b=2)", "f()", ""),
        ("a, b=a", "f(m.role)", "f(m.role, m.role)", ""),
        ("a, b=y", "f(x)", "f(x, b=y)", ""),
        ("a, b=end", "f(x)", "f(x, end)", "{% set end = messages | first %}"),
    ],
)
def test_calls_that_give_a_macro_the_same_values_are_proven_the_same(parameters, old, new, before):
    old, new = (macro(parameters, call, before=before) for call in (old, new))
    assert prompts(old) == prompts(new) != [None] * len(CONVERSATIONS)
    assert proven(old, new)


def test_a_macro_may_gain_defaults_rename_its_parameters_and_call_itself():
    old = macro("a, b", "f(2, '-')", "{{ f(a - 1, b) if a else b }}")
    new = macro("n, sep='-'", "f(n=2)", "{{ f(sep=sep, n=n - 1) if n else sep }}")
    assert prompts(old) == prompts(new)
    assert proven(old, new)


@pytest.mark.parametrize(
    ("parameters", "old", "new", "before"),
    [
        ("a, b", "f(x, y)", "f(b=x, a=y)", ""),
        ("a, b", "f(x)", "f(x, none)", ""),
        ("a, b", "f(x, y)", "f(x, y, b=y)", ""),
        ("a, b", "f(x, y)", "f(x, y, c=y)", ""),
        ("a, b", "f(x, y)", "f(x, y, 1)", ""),
        ("a, b=1", "f(x)", "f(x, true)", ""),
        ("a, b=1", "f(*[x, y])", "f(*[x, y], b=1)", ""),
        ("a, _loop_vars", "f(x, y)", "f(x, _loop_vars=y)", ""),
        # The order of evaluation
        ("a, b", "f(w(), w())", "f(b=w(), a=w())", WRITER),
        ("a, b", "f(ns.n, w())", "f(b=w(), a=ns.n)", WRITER),
        ("a, b", "f(g | first, g | first)", "f(b=g | first, a=g | first)", ITERATOR),
        ("a, b", "f(j(), j())", "f(b=j(), a=j())", "{% set j = joiner() %}"),
        ("a=ns.n, b=0", "f(b=w())", "f(ns.n, w())", WRITER),
        # A default is evaluated inside the macro
        ("a, b=a", "f(x)", "f(x, a)", ""),
        ("a, b=m", "f(x)", "f(x, m)", ""),
        ("a=b, b=1", "f()", "f(b=1)", ""),
        ("a, b=a", "f(w())", "f(w(), w())", WRITER),
    ],
)
def test_calls_that_only_look_alike_are_not(parameters, old, new, before):
    body = "{{ a }}/{{ b }}{{ _loop_vars }}"
    old, new = (macro(parameters, call, body, before) for call in (old, new))
    assert prompts(old) != prompts(new)
    assert not proven(old, new)


@pytest.mark.parametrize(
    "template",
    [
        "{% macro f(a) %}{{ a }}{% endmacro %}{% if x %}{% macro f(b, a) %}{{ a }}{% endmacro %}{% endif %}{{ f(@) }}",
        "{% if x %}{% macro range(a) %}{% endmacro %}{% endif %}{{ range(@) }}",
        "{% macro f(a) %}{% endmacro %}{% for f in [dict] %}{{ f(@) }}{% endfor %}",
        "{% macro f(a) %}{% endmacro %}{% macro g(f) %}{{ f(@) }}{% endmacro %}{{ g(range) }}",
        "{% macro f() %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(@) }}",
    ],
)
def test_a_name_that_may_not_be_that_macro_keeps_its_arguments(template):
    old, new = template.replace("@", "1"), template.replace("@", "a=1")
    assert prompts(old) != prompts(new)
    assert not proven(old, new)


def test_the_serial_form_is_the_released_one():
    template = "{% with a = 1 %}{% generation %}{{ a.b }}{% endgeneration %}{% endwith %}{{ x | f(y=-1) }}"
    tree = new_environment().parse(template)
    inner = ascii(tree.body[0]).replace("runtimes.runners.run_jinja", "engines.run_jinja")
    assert form.serial_forms(tree, {})[0] == ascii(
        [
            ("statement", inner, [("a", ""), ("a", "")]),
            ("print", ("Filter", ("Name", "x"), "f", [], [("Keyword", "y", ("Neg", ("Const", 1)))], None, None)),
        ]
    )
    assert all(fields.split() == list(getattr(nodes, name).fields) for name, fields in form._FIELDS.items())
