"""Small templates made at random, dense in what a proof can get wrong."""

import re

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
    before, after = (re.sub(r"\bloop\.\w+", "y", block(1)) for _ in range(2))
    body = f"{before}{{% for m in messages %}}{block(2)}{statement(2)}{{% endfor %}}{after}"
    return f"{{% set ns = namespace(n='') %}}{{% set m = messages[0] %}}{macro}{body}"


_PRELUDE = (
    "{% set ns = namespace(n=1) %}{% set g = messages | map(attribute='role') %}"
    "{% macro w() %}{% set ns.n = ns.n + 1 %}{{ ns.n }}{% endmacro %}"
)
# A template takes its values from one group and the plain ones, since some hazards rule out any proof.
_PLAIN = ("m.role", "x", "'a'", "loop.index")
_HAZARDS = (
    ("ns | string", "[ns] ~ ''", "'%s' % ns", "ns", "ns.n", "ns['n']", "w()"),
    ("-1", "1 - 2", "-0.5", "none", "2", "1e308"),
    ("g | first", "'a' in g", "'user' in g", "g | list", "loop.last", "loop.length"),
    ("loop | first | length", "loop.index0", "loop | string"),
    ("'content'", "'content'", "'role'"),
)
_USES = (
    ("z", "z ~ {}", "({}) ~ ({})", "(z ~ '') + w()"),
    ("z ** loop.index", "z ** loop.index", "z[1:]", "z * 10 > loop.index", "z"),
    ("z", "({}) == ({})", "z ~ z"),
    ("z", "({}) ~ z"),
    ("m[z]",),
)


def template_with_a_variable(chance):
    """It sets `z`, does something that may change what that stood for, and uses it."""
    hazards, uses = chance.choice(list(zip(_HAZARDS, _USES, strict=True)))

    def value():
        return chance.choice(hazards if chance.random() < 0.7 else _PLAIN)

    between = ["", "{% set ns.n = 0 %}", "{{ w() }}", f"{{{{ {value()} }}}}", f"{{% set unused = {value()} %}}"]
    use = chance.choice(uses).format(value(), value())
    body = f"{{% set z = {value()} %}}{chance.choice(between)}{{% if true %}}{{{{ {use} }}}}{{% endif %}}"
    return f"{_PRELUDE}{{% for m in {chance.choice(['messages'] * 4 + ['g'])} %}}{body}{{% endfor %}}"


def template_with_calls(chance):
    values = ("1", "'a'", "x", "m.role", "ns.n", "w()", "g | first", "a")
    defaults = ("1", "none", "[]", "'a'", "a", "c", "x", "m", "ns.n", "w()")
    body = "{{ a }}/{{ b }}/{{ c }}" + chance.choice([""] * 8 + ["{{ varargs }}", "{{ kwargs }}"])
    macro = f"{{% macro f(a, b={chance.choice(defaults)}, c={chance.choice(defaults)}) %}}{body}{{% endmacro %}}"
    other = ["{% set x = 2 %}", "{% if x %}{% macro f(c, b, a) %}{{ a }}{% endmacro %}{% endif %}", "{% set h = f %}"]
    arguments = chance.choices(values, k=chance.randint(1, 3)) + chance.choice([[], [], [], ["c=y"]])
    call = f"{chance.choice([''] * 6 + other)}{{{{ f({', '.join(arguments)}) }}}}"
    return f"{_PRELUDE}{macro}{{% for m in messages %}}{call}{{% endfor %}}"
