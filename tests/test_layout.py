"""A part imports only from the parts above it, as docs/architecture.md lists them."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
TABLE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8").partition("## ")[0]
ROWS = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in TABLE.splitlines() if line.startswith("| `")]
ROW_OF = {part: index for index, row in enumerate(ROWS) for part in row}
MODULES = [*(ROOT / "tokcompat").glob("*/**/*.py"), *(ROOT / "tokcompat").glob("[a-z]*.py")]


def part_of(path):
    return path.relative_to(ROOT / "tokcompat").parts[0].removesuffix(".py")


def is_templates_child(path):
    in_child = path.parent.name in ("equivalence", "search") and path.stem != "seeds"
    return part_of(path) == "templates" and (in_child or path.stem in ("syntax", "tasks"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_part_is_in_the_table():
    assert {part_of(path) for path in MODULES} == ROW_OF.keys()


def test_no_part_imports_from_a_row_below():
    upward = [
        (path.relative_to(ROOT).as_posix(), name[1])
        for path in MODULES
        for name in imports(path)
        if name[0] == "tokcompat" and ROW_OF[name[1]] > ROW_OF[part_of(path)]
    ]
    assert upward == []


def test_only_children_import_the_libraries_that_can_crash():
    runs_in_parent = [path for path in MODULES if not path.name.startswith("run_") and not is_templates_child(path)]
    imported = {name[0] for path in runs_in_parent for name in imports(path)}
    assert imported.isdisjoint({"tokenizers", "tiktoken", "jinja2", "transformers", "torch"})


def test_no_two_classes_share_a_name():
    nodes = (node for path in MODULES for node in ast.walk(ast.parse(path.read_bytes())))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
