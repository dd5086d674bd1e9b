"""A part imports only from the parts above it, as docs/architecture.md lists them."""

import ast
import re
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
TABLE = PAGE.partition("## ")[0]
ROWS = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in TABLE.splitlines() if line.startswith("| `")]
ROW_OF = {part: index for index, row in enumerate(ROWS) for part in row}
MODULES = [*(ROOT / "tokcompat").glob("*/**/*.py"), *(ROOT / "tokcompat").glob("[a-z]*.py")]
# A form and its rules, a result and its report, a package and its command, and the same job for text and templates.
MIRRORS = {
    "canonical": ["formats", "templates"],
    "framing": ["formats", "rules"],
    "inspection": ["analysis", "reports"],
    "loss": ["analysis", "cli"],
    "runtimes": ["cli", "runtimes"],
    "search": ["templates", "witness"],
    "templates": ["rules", "templates"],
}


def part_of(path):
    return path.relative_to(ROOT / "tokcompat").parts[0].removesuffix(".py")


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


KNOWN = set(map(module_of, MODULES))


def is_templates_child(path):
    in_child = path.parent.name in ("equivalence", "search") and path.stem != "seeds"
    return part_of(path) == "templates" and (in_child or path.stem in ("choices", "syntax", "tasks"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def modules_imported_by(path):
    names = (".".join(name) for name in imports(path))
    return {name if name in KNOWN else name.rpartition(".")[0] for name in names} & KNOWN - {module_of(path)}


def test_every_part_is_in_the_table():
    assert {part_of(path) for path in MODULES} == ROW_OF.keys()


def test_a_part_imports_only_from_the_rows_above():
    upward = [
        (path.relative_to(ROOT).as_posix(), name[1])
        for path in MODULES
        for name in imports(path)
        if name[0] == "tokcompat" and name[1] != part_of(path) and ROW_OF[name[1]] >= ROW_OF[part_of(path)]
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


def test_no_modules_import_each_other_in_a_circle():
    """Imports that only name types, or that a function makes late, count too."""
    graph = {module_of(path): modules_imported_by(path) for path in MODULES}
    TopologicalSorter(graph).prepare()
    assert graph["tokcompat.gate.pairing"] >= {"tokcompat.gate.pairs", "tokcompat.gate.discovery"}


def test_only_the_runtimes_know_what_is_imitated():
    outside = [path for path in MODULES if part_of(path) != "runtimes"]
    assert (ROOT / "tokcompat" / "runtimes" / "transformers_model").is_dir()
    assert [module_of(path) for path in outside for name in imports(path) if "transformers_model" in name] == []


def test_modules_share_a_name_only_where_they_mirror_each_other():
    parts = defaultdict(list)
    for path in MODULES:
        parts[path.parent.name if path.stem == "__init__" else path.stem].append(part_of(path))
    assert {name: sorted(found) for name, found in parts.items() if len(found) > 1} == MIRRORS


def test_the_page_names_only_files_that_exist():
    named = set(re.findall(r"`([\w/]+\.py)`", PAGE))
    assert "gate/quick.py" in named
    assert [name for name in named if not (ROOT / name).exists() and not (ROOT / "tokcompat" / name).exists()] == []
