"""Limits that hold over the whole source."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAX_BRANCHES = 20
BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While, ast.ExceptHandler, ast.Assert, ast.match_case, ast.comprehension)
FOLDERS = ("diffssr", "export", "engines", "calibration", "scripts")
FILES = {path.resolve() for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}
NODES = [(path, node) for path in sorted(FILES) for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]


def branches(function):
    """Its conditions, loops, comprehensions and boolean operators, with those of the functions inside it."""
    nodes = list(ast.walk(function))
    operators = sum(len(node.values) - 1 for node in nodes if isinstance(node, ast.BoolOp))
    return operators + sum(isinstance(node, BRANCHES) for node in nodes)


def test_each_kind_of_branch_counts():
    assert branches(ast.parse("def f(a):\n if a and a or a: return [1 if b else 2 for b in a]")) == 5


def test_no_function_has_too_many_branches():
    functions = ((path, node) for path, node in NODES if isinstance(node, ast.FunctionDef))
    counts = {
        f"{path.relative_to(ROOT.resolve())}:{node.lineno} {node.name}": branches(node) for path, node in functions
    }
    assert len(counts) > 500 and not {name: count for name, count in counts.items() if count > MAX_BRANCHES}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in NODES if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and not [name for name, count in names.items() if count > 1]
