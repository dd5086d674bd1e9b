"""A syntax tree written out as a template again, so that tests can rewrite real templates."""

import json

from jinja2 import nodes

_COMPARISONS = {"eq": "==", "ne": "!=", "gt": ">", "gteq": ">=", "lt": "<", "lteq": "<=", "in": "in", "notin": "not in"}


def source_of(block):
    return "".join(map(_statement, block))


def _tag(words):
    # The line break after a block tag is not printed.
    return f"{{% {words} %}}\n"


def _statement(node):
    match node:
        case nodes.Output():
            return "".join(f"{{{{ {_expression(each)} }}}}" for each in node.nodes)
        case nodes.If():
            cases = [_tag(f"if {_expression(node.test)}") + source_of(node.body)]
            cases += [_tag(f"elif {_expression(case.test)}") + source_of(case.body) for case in node.elif_]
            return "".join(cases) + _otherwise(node) + _tag("endif")
        case nodes.For():
            test = f" if {_expression(node.test)}" if node.test else ""
            heading = _tag(f"for {_expression(node.target)} in {_expression(node.iter)}{test}")
            return heading + source_of(node.body) + _otherwise(node) + _tag("endfor")
        case nodes.Assign():
            return _tag(f"set {_expression(node.target)} = {_expression(node.node)}")
        case nodes.AssignBlock(filter=None):
            return _tag(f"set {_expression(node.target)}") + source_of(node.body) + _tag("endset")
        case nodes.Macro():
            defaults = [""] * (len(node.args) - len(node.defaults)) + [f"={_expression(v)}" for v in node.defaults]
            parameters = ", ".join(name.name + default for name, default in zip(node.args, defaults, strict=True))
            return _tag(f"macro {node.name}({parameters})") + source_of(node.body) + _tag("endmacro")
        case nodes.CallBlock():
            return _tag("generation") + source_of(node.body) + _tag("endgeneration")
        case nodes.Break() | nodes.Continue():
            return _tag(type(node).__name__.lower())
    raise NotImplementedError(node)


def _otherwise(node):
    return _tag("else") + source_of(node.else_) if node.else_ else ""


def _expression(node):
    match node:
        case None:
            return ""
        case nodes.TemplateData(data=value) | nodes.Const(value=value):
            return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
        case nodes.Name():
            return node.name
        case nodes.NSRef():
            return f"{node.name}.{node.attr}"
        case nodes.Getattr():
            return f"{_expression(node.node)}.{node.attr}"
        case nodes.Getitem():
            return f"{_expression(node.node)}[{_expression(node.arg)}]"
        case nodes.Slice():
            return ":".join(map(_expression, (node.start, node.stop, node.step)))
        case nodes.Call():
            return f"{_expression(node.node)}({_arguments(node)})"
        case nodes.Filter():
            return f"({_expression(node.node)} | {node.name}({_arguments(node)}))"
        case nodes.Test():
            return f"({_expression(node.node)} is {node.name}({_arguments(node)}))"
        case nodes.BinExpr():
            return f"({_expression(node.left)} {node.operator} {_expression(node.right)})"
        case nodes.UnaryExpr():
            return f"({node.operator} {_expression(node.node)})"
        case nodes.Concat(nodes=[alone]):
            return f"({_expression(alone)} ~ '')"
        case nodes.Concat():
            return f"({' ~ '.join(map(_expression, node.nodes))})"
        case nodes.Compare():
            rest = "".join(f" {_COMPARISONS[each.op]} {_expression(each.expr)}" for each in node.ops)
            return f"({_expression(node.expr)}{rest})"
        case nodes.CondExpr():
            otherwise = f" else {_expression(node.expr2)}" if node.expr2 else ""
            return f"({_expression(node.expr1)} if {_expression(node.test)}{otherwise})"
        case nodes.List():
            return f"[{', '.join(map(_expression, node.items))}]"
        case nodes.Tuple():
            return f"({''.join(f'{_expression(item)}, ' for item in node.items)})"
        case nodes.Dict():
            return f"{{ {', '.join(f'{_expression(pair.key)}: {_expression(pair.value)}' for pair in node.items)} }}"
    raise NotImplementedError(node)


def _arguments(node):
    keywords = [f"{each.key}={_expression(each.value)}" for each in node.kwargs]
    unpacked = [stars + _expression(each) for stars, each in (("*", node.dyn_args), ("**", node.dyn_kwargs)) if each]
    return ", ".join([*map(_expression, node.args), *keywords, *unpacked])
