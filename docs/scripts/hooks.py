"""MkDocs hooks that bring the README and the examples, which lie outside docs/, into the site."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]


def on_files(files: Files, config: Any) -> Files:
    pages = {"index.md": _read(ROOT / "README.md").replace("](docs/", "](")}
    for folder in {script.parent for script in ROOT.glob("examples/*/*.py")}:
        readme = folder / "README.md"
        page = _read(readme).replace("../../docs/", "../") if readme.exists() else f"# {folder.name}"
        for path in sorted(folder.iterdir()):
            if path.suffix in (".py", ".model", ".csv"):
                page += f"\n\n## `{path.name}`\n\n```{path.suffix[1:]}\n{_read(path)}```"
        pages[f"examples/{folder.name}.md"] = page
    for name, page in pages.items():
        files.append(File.generated(config, name, content=page))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"\]\((?:\.\./)?examples/(\w+)[^)]*\)", r"](examples/\1.md)", markdown)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
