"""The widgets' place among the layers. They lie outside the package's folder, where import-linter does not look."""

import ast
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def layers_imported_by(path):
    """Lazy imports count too, and so does a module's name in a string."""
    names = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names += [".".join(filter(None, [getattr(node, "module", ""), alias.name])) for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.append(node.value)
    return {match[1] or "" for name in names if (match := re.fullmatch(r"graphlab(?:\.(\w+)[\w.]*)?", name))}


def test_widgets_import_only_views_and_the_layers_below():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    allowed = {"widgets", *contract["layers"][contract["layers"].index("views") :]}
    used = set().union(*map(layers_imported_by, (ROOT / "widgets").glob("*.py")))
    assert "views" in used and used <= allowed


def test_only_the_top_layers_import_widgets():
    users = [path for path in (ROOT / "graphlab").rglob("*.py") if "widgets" in layers_imported_by(path)]
    assert {path.relative_to(ROOT).as_posix() for path in users} == {
        "graphlab/__init__.py",
        "graphlab/api/showing.py",
        "graphlab/magics.py",
    }
