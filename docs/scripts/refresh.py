"""Make the manual's pictures again, and bring the output that its pages show up to date.

    python docs/scripts/refresh.py [NAME ...]

A NAME is a page, as `tutorial`, or an example, as `fed_batch`. The default is all of them.
"""

import difflib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pages import DOCS, blocks, follow

# For each page or example: the files that it writes, and their names in docs/figures.
PICTURES = {
    "tutorial": {
        "textbook/trajectories.png": "tutorial_textbook.png",
        "hybrid/trajectories.png": "tutorial_hybrid.png",
        "hybrid/learned.png": "tutorial_rate.png",
        "best/recipe.png": "tutorial_recipe.png",
    },
    "reactor": {"reactor/trajectories.png": "reactor.png"},
    "plate": {"assay/trajectories.png": "plate.png"},
    "pharmacokinetics": {"regimen.png": "regimen.png"},
    "degradation": {"soil/trajectories.png": "soil.png"},
    "crystallisation": {"crystals/trajectories.png": "crystals.png"},
    "examples/fed_batch": {"new_runs.png": "new_runs.png"},
    "examples/catalyst_batches": {"new_batch.png": "new_batch.png"},
    "examples/supersaturation_poly": {"recovered_rate.png": "recovered_rate.png"},
    "examples/best_feed": {"recipe.png": "best_feed.png"},
    "examples/bayesian_outbreak": {"predictive.png": "outbreak.png"},
}


def refresh_page(page: Path, folder: Path) -> None:
    """Run the page, and replace each line of output that it shows by the most similar real one."""
    text = page.read_text(encoding="utf-8")
    for shown, printed in follow(page, folder).excerpts:
        lines = _most_alike(shown.splitlines(), printed.splitlines())
        text = text.replace(f"```text\n{shown}```", "\n".join(["```text", *lines, "```"]))
    page.write_text(text, encoding="utf-8")


def _most_alike(shown: list[str], printed: list[str]) -> Iterator[str]:
    for line in shown:
        if line:
            named_alike = [each for each in printed if each.split()[:1] == line.split()[:1]]
            (line,) = difflib.get_close_matches(line, named_alike or printed, 1, 0)
            printed = printed[printed.index(line) + 1 :]
        yield line


def main(wanted: list[str]) -> None:
    pages = [p.stem for p in DOCS.glob("*.md") if any(b.language == "text" for b in blocks(p))]
    for name in sorted({*pages, *PICTURES}):
        if wanted and Path(name).name not in wanted:
            continue
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            if name.startswith("examples/"):
                (script,) = (DOCS.parent / name).glob("*.py")
                command = [sys.executable, script, "--out", folder]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            else:
                refresh_page(DOCS / f"{name}.md", Path(folder))
            for made, kept in PICTURES.get(name, {}).items():
                shutil.copyfile(Path(folder, made), DOCS / "figures" / kept)


if __name__ == "__main__":
    main(sys.argv[1:])
