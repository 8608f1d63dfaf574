"""The layers of docs/architecture.md: each imports those before it, and never in a circle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
LAYERS = [
    "runtime", "expressions", "equations", "predictors", "data", "solvers", "models", "simulation",
    "inference", "optimizers", "uncertainty", "decisions", "proofs", "discovery", "formats",
    "reporting", "api", "cli",
]  # fmt: skip
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imports(module):
    """All of ours that a module names: in functions, and for type checking, too."""
    path = FILES[module]
    package = module.split(".") if path.stem == "__init__" else module.split(".")[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            base = ".".join([*start, *filter(None, [node.module])])
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


GRAPH = {module: {*imports(module)} & FILES.keys() for module in FILES}


def layer(module):
    name = module.partition(".")[2].partition(".")[0]
    return len(LAYERS) if name in ("", "__main__") else LAYERS.index(name)


def test_a_layer_imports_only_those_before_it():
    assert [(a, b) for a in GRAPH for b in GRAPH[a] if layer(b) > layer(a)] == []


def test_no_files_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(FILES)


def test_the_page_on_the_architecture_names_these_layers_and_files_that_exist():
    root = SOURCE.parent
    page = (root / "docs" / "architecture.md").read_text()
    assert re.findall(r"(?m)^\| `(\w+)/` \|", page) == LAYERS
    paths = re.findall(r"`([\w/]+/\w+\.py)`", page)
    folders = root, SOURCE / "hybridmodels"
    assert [path for path in paths if not any((x / path).exists() for x in folders)] == []
