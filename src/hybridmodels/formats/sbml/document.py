"""Open an SBML file safely, and read its formulas."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.parsers import expat

from hybridmodels.equations import ModelError
from hybridmodels.expressions import OPERATORS, Call, Expr, Name, Num, names, substitute
from hybridmodels.formats.extra import optional, read_text, unsupported

from .composition import flatten
from .operations import MAX_NODES, RATE_OF, TIME, check_size, operation, own_name

_MAX_DEPTH = 200
_PACKAGES = ("comp", "layout", "render", "groups", "l3v2extendedmath")


def read_document(path: Path) -> Any:
    """The libSBML document in a file as core SBML, with any submodels joined."""
    document = _read_file(path)
    if document.getPlugin("comp"):
        flatten(document, path, _read_file)
    return document


def _read_file(path: Path) -> Any:
    """The libSBML document in a file, if it is valid SBML."""
    libsbml, text = optional("libsbml"), read_text(path)
    _screen(text, path)
    document = libsbml.readSBMLFromString(text.lstrip())
    for error in map(document.getError, range(document.getNumErrors())):
        if error.isError() or error.isFatal():
            cause = " ".join(error.getMessage().split())
            raise ModelError(f"{path}, line {error.getLine()}: this is not valid SBML. {cause}")
    if document.getModel() is None:
        raise ModelError(f"{path} holds no SBML model. Check that it is the right file.")
    if document.getLevel() < 2 and not document.setLevelAndVersion(2, 4, False):
        raise unsupported(str(path), "SBML Level 1", "Convert the file to Level 2 or 3.")
    for plugin in map(document.getPlugin, range(document.getNumPlugins())):
        package = plugin.getPackageName()
        if package not in _PACKAGES and document.getPackageRequired(package):  # or it adds no math
            raise unsupported(str(path), f"the package {package!r}", "Give the model in core SBML.")
    return document


def _screen(text: str, path: Path) -> None:
    """Refuse XML that is not safe to give to libSBML.

    Entities can fetch files or expand without limit, and libSBML's reader recurses.
    """
    parser = expat.ParserCreate()
    children = [0]  # the number of elements so far inside each one that is open

    def refuse(cause: str, cure: str) -> ModelError:
        return ModelError(f"{path}, line {parser.CurrentLineNumber}: {cause}. {cure}")

    def doctype(*_: Any) -> None:
        raise refuse("a DOCTYPE is not allowed", "SBML needs none; remove it and its entities.")

    def enter(*_: Any) -> None:
        children[-1] += 1
        children.append(0)
        if len(children) > _MAX_DEPTH:
            raise refuse(f"elements nest deeper than {_MAX_DEPTH}", "Give parts of it names.")

    def leave(tag: str) -> None:
        """At a closing tag, refuse too large a formula, and add its count to the parent's."""
        count = children.pop()
        if tag.rpartition(":")[2] == "math" and count > MAX_NODES:
            raise refuse(f"the formula has more than {MAX_NODES:,} terms", "Split it.")
        children[-1] += count

    parser.StartDoctypeDeclHandler = doctype
    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise ModelError(f"{path} is not XML: {error}. Check that it is an SBML file.") from None


class Formulas:
    """Reads the MathML of one model, with its function definitions written out."""

    def __init__(self, model: Any, source: str) -> None:
        self.libsbml, self.model, self.source = optional("libsbml"), model, source
        self.functions: dict[str, tuple[list[str], Expr]] = {}

    def place(self, element: Any) -> str:
        return f"{self.source}, line {element.getLine()}"

    def tree(self, node: Any, place: str) -> Expr:
        """The expression for a node of libSBML's syntax tree."""
        try:
            return self._tree(node, place)
        except RecursionError:
            raise ModelError(
                f"{place}: functions or conditions nest too deeply. Check that no function calls "
                "itself."
            ) from None

    def _tree(self, root: Any, place: str) -> Expr:
        """The expression for a libSBML syntax tree. `place` is the file and line for errors.

        It converts from the leaves up, on its own stack, since a sum of n terms is n levels deep.
        """

        def entry(node: Any) -> tuple[Any, Iterator[Any], list[Expr]]:
            return node, map(node.getChild, range(node.getNumChildren())), []

        stack = [entry(root)]
        while True:
            node, waiting, args = stack[-1]
            child = next(waiting, None)
            if child is not None:
                stack.append(entry(child))
                continue
            stack.pop()
            found = self._node(node, args, place)
            if not stack:
                return check_size(found, place)
            stack[-1][2].append(found)

    def _node(self, node: Any, args: list[Expr], place: str) -> Expr:
        """The expression for one node, from those for its children."""
        libsbml, kind = self.libsbml, node.getType()
        if node.isNumber() or kind == libsbml.AST_NAME_AVOGADRO:
            value = node.getValue()
            if math.isnan(value):
                raise unsupported(place, "'notanumber'", "Give a number.")
            if kind == libsbml.AST_REAL_E:  # libSBML's own product of the two parts is inexact
                value = float(f"{node.getMantissa():.17f}e{node.getExponent()}")
            return Num(value)
        if kind == libsbml.AST_NAME_TIME:
            return TIME
        if kind == libsbml.AST_NAME:
            return Name(own_name(node.getName()))
        if kind == libsbml.AST_FUNCTION:
            return self._call(node.getName(), args, place)
        if kind == libsbml.AST_FUNCTION_RATE_OF and len(args) == 1:
            return Call(RATE_OF, tuple(args))
        # These can carry other names: a csymbol has whichever its author chose.
        special = {libsbml.AST_FUNCTION_DELAY: "delay", libsbml.AST_FUNCTION_POWER: "power"}
        special |= {libsbml.AST_FUNCTION_ROOT: "root", libsbml.AST_FUNCTION_LOG: "log"}
        name = OPERATORS[node.getCharacter()].mathml if node.isOperator() else node.getName()
        return operation(special.get(kind, str(name)), args, place)

    def _call(self, name: str, args: list[Expr], place: str) -> Expr:
        """The body of the function definition `name`, with these arguments put in."""
        if name not in self.functions:
            function = self.model.getFunctionDefinition(name)
            if function is None or function.getBody() is None:
                raise ModelError(f"{place}: the function {name!r} is not defined. Define it.")
            given = map(function.getArgument, range(function.getNumArguments()))
            keys = [own_name(arg.getName()) for arg in given]
            body = self._tree(function.getBody(), self.place(function))
            if stray := [n for n in names(body) if n not in (*keys, TIME.name)]:
                raise ModelError(
                    f"{self.place(function)}: {name!r} uses {stray[0]!r}, which is not among its "
                    "arguments. Pass it as one."
                )
            self.functions[name] = keys, body
        keys, body = self.functions[name]
        if len(keys) != len(args):
            raise ModelError(f"{place}: {name!r} takes {len(keys)} arguments, not {len(args)}.")
        return check_size(substitute(body, dict(zip(keys, args))), place)
