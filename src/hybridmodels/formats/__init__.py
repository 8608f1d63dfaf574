"""Files that hold models and fits."""

from pathlib import Path

SBML_SUFFIXES, PETAB_SUFFIXES = (".xml", ".sbml"), (".yaml", ".yml")


def is_saved_fit(path: Path) -> bool:
    """By its suffix, or by the name of its first member."""
    if path.suffix.lower() == ".hmfit" or not path.is_file():
        return path.suffix.lower() == ".hmfit"
    with path.open("rb") as file:
        return file.read(38)[30:] == b"fit.json"
