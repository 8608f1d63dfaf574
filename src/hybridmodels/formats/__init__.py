"""Files that hold models and fits."""

from pathlib import Path

SBML_SUFFIXES, PETAB_SUFFIXES = (".xml", ".sbml"), (".yaml", ".yml")
DOCUMENT = "fit.json"
"""The first member of a saved fit."""

_NAME_OFFSET = 30  # where a zip file has the name of its first member


def is_saved_fit(path: Path) -> bool:
    """By its suffix, or by the name of its first member."""
    if path.suffix.lower() == ".hmfit":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_NAME_OFFSET + len(DOCUMENT))
    return header[_NAME_OFFSET:] == DOCUMENT.encode()
