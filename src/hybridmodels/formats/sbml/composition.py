"""Flatten a model of the package `comp`, whose parts may be in other files."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from hybridmodels.equations import ModelError
from hybridmodels.formats.extra import is_remote, optional, unsupported

MAX_FILES, MAX_SUBMODELS = 100, 2000


def flatten(document: Any, path: Path, read: Callable[[Path], Any]) -> None:
    """Turn the libSBML `document` from `path` into core SBML. `read` opens and screens a file.

    libSBML would open any path or address that a file names. It is given screened copies instead.
    """
    libsbml = optional("libsbml")
    with TemporaryDirectory() as folder:
        parts = _Parts(Path(folder), read)
        parts.add(document, path.resolve())
        try:
            parts.count(document, document.getModel())
        except RecursionError:
            raise ModelError(f"{path}: a model is a part of itself. Break the circle.") from None
        options = libsbml.ConversionProperties()
        options.addOption("flatten comp", True)
        options.addOption("performValidation", False)  # which also refuses mere slips in units
        has_failed = document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS
    errors = map(document.getError, range(document.getNumErrors()))
    causes = [
        " ".join(e.getMessage().strip().splitlines()[-1].split()) for e in errors if e.isError()
    ]
    if has_failed or causes:  # it goes on after some errors, such as a link to nothing
        raise ModelError(f"{path}: its submodels cannot be joined. {' '.join(causes[:3])}")


class _Parts:
    """The files that a model is composed of, each copied into `folder` once it is screened."""

    def __init__(self, folder: Path, read: Callable[[Path], Any]) -> None:
        self.folder, self.read = folder, read
        self.copies: dict[Path, Path] = {}
        self.documents: dict[str, Any] = {}
        """By the path of the copy."""
        self.submodels = 0

    def add(self, document: Any, path: Path) -> None:
        """Copy the document from `path` and those that it names, which now name the copies."""
        if len(self.copies) == MAX_FILES:
            raise unsupported(str(path), f"a model of over {MAX_FILES} files", "Join some of them.")
        copy = self.copies[path] = self.folder / f"{len(self.copies)}.xml"
        self.documents[copy.as_posix()] = document
        for external in _externals(document):
            other = _beside(path, external)
            if other not in self.copies:
                self.add(self.read(other), other)
            external.setSource(self.copies[other].as_posix())
            external.unsetMd5()
        document.setLocationURI(f"file:{copy.as_posix()}")
        copy.write_text(optional("libsbml").writeSBMLToString(document), encoding="utf-8")

    def count(self, document: Any, model: Any) -> None:
        """Refuse a model with too many parts in all: they can double at each level."""
        plugin = model.getPlugin("comp") if model is not None else None
        for submodel in plugin.getListOfSubmodels() if plugin else ():
            self.submodels += 1
            if self.submodels > MAX_SUBMODELS:
                what = f"a model of over {MAX_SUBMODELS:,} submodels"
                raise unsupported(str(next(iter(self.copies))), what, "Use fewer.")
            self.count(*self._find(document, submodel.getModelRef()))

    def _find(self, document: Any, name: str) -> tuple[Any, Any]:
        """The model with this id, or the main one if it is empty, and the document that has it."""
        for external in _externals(document):
            if external.getId() == name:
                return self._find(self.documents[external.getSource()], external.getModelRef())
        plugin = document.getPlugin("comp")
        own = plugin.getModelDefinition(name) if plugin and name else None
        is_main = own is None and name in ("", document.getModel().getId())
        return document, document.getModel() if is_main else own


def _externals(document: Any) -> Iterator[Any]:
    if plugin := document.getPlugin("comp"):
        yield from plugin.getListOfExternalModelDefinitions()


def _beside(path: Path, external: Any) -> Path:
    """The file that an external model definition names, if it is in or under the same folder."""
    source = external.getSource()
    name = unquote(source.removeprefix("file:"))
    if is_remote(name) or not (other := (path.parent / name).resolve()).is_relative_to(path.parent):
        cure = "Nothing is downloaded: save the file beside this one, and give its name."
        raise unsupported(f"{path}, line {external.getLine()}", f"the source {source!r}", cure)
    return other
