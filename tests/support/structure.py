"""Finds where the source breaks the rules in CONTRIBUTING.md that no linter knows."""

import ast
import re
from pathlib import Path

import knockon

PACKAGE = Path(knockon.__file__).parent
MAX_LINES = 600
_LOCAL_DECODING = re.compile(r"utf-8-sig|utf-16|BOM_UTF|ufeff|\\xef\\xbb", re.IGNORECASE)


def undescribed(file, module, text):
    if not ast.get_docstring(module):
        yield 1, "the module or package does not say what it is for"
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node):
            yield node.lineno, f"{node.name} does not say what it is"


def too_long(file, module, text):
    if text.count("\n") > MAX_LINES:
        yield MAX_LINES, "the module holds more than one concept"


def foreign_assignments(file, module, text):
    """A library that is set up by assignment is excused by the comment `# Not ours.`"""
    lines = text.split("\n")
    for node in ast.walk(module):
        is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if not is_assigned or ast.unparse(node.value) in ("self", "cls"):
            continue
        if "# Not ours." not in lines[node.lineno - 1]:
            yield node.lineno, f"{ast.unparse(node)} is another object's attribute"


def multiplied_conditions(file, module, text):
    for node in ast.walk(module):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            for side in (node.left, node.right):
                if _is_condition(side):
                    yield node.lineno, f"multiplying by `{ast.unparse(side)}` stands in for an if"


def local_decoding(file, module, text):
    for number, line in enumerate(text.split("\n"), 1):
        if _LOCAL_DECODING.search(line) and file != PACKAGE / "text.py":
            yield number, "bytes become text in text.py"


def _is_condition(node):
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in ("bool", "any", "all", "isinstance")
    if isinstance(node, ast.Name | ast.Attribute):
        return re.search(r"(^|[._])(is|has|was)_\w+$", ast.unparse(node)) is not None
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, ast.Compare)


RULES = (undescribed, too_long, foreign_assignments, multiplied_conditions, local_decoding)


def breaches(rule, files):
    found = []
    for file in files:
        text = file.read_text()
        found += [f"{file}:{line}: {what}" for line, what in rule(file, ast.parse(text), text)]
    return found
