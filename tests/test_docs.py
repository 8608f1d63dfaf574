"""The manual's complete programs run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]


@pytest.mark.parametrize(
    ("page", "printed"),
    [("docs/python.md", "converged"), ("examples/supersaturation_poly/README.md", "mu1")],
)
def test_the_program_on_a_page_runs(page, printed, capsys):
    exec(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[0], {})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
