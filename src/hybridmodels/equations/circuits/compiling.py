"""From the equations of a model to a circuit."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from hybridmodels.equations.declarations import Reaction
from hybridmodels.equations.errors import ModelError, did_you_mean
from hybridmodels.equations.system import System
from hybridmodels.expressions import Call, Expr, Name, Num, names

from .atoms import OPERATIONS, Atom, Scheme, identity, route
from .combinators import Parallel, Term, Trace, parallel, sequence

_WORDS = {op: word for word, (op, _) in OPERATIONS.items()}


def from_system(
    system: System, inputs: Sequence[str] = (), outputs: Sequence[str] | None = None
) -> tuple[Term, list[str]]:
    """The model as a block diagram, and its other statements (constants, starts, noise, doses).

    The diagram has the integrators, then a stage for each layer of definitions, then the rates,
    which are fed back. The `inputs` columns become input wires. The outputs are the states, unless
    they are named.
    """
    if system.beside_rates:
        what = "events ('when')" if system.events else "algebraic states ('solve')"
        raise ModelError(f"{system.source} has {what}, which no circuit can hold. Keep it as text.")
    constant = {*system.fixed, *system.derived}
    moving = {name: expr for name, expr in system.definitions.items() if name not in constant}
    rest = replace(
        system,
        states=(),
        reactions=(),
        rates={},
        learned={},
        definitions={name: e for name, e in system.definitions.items() if name in constant},
        held=tuple(name for name in system.held if name not in inputs),
    )
    outputs = (system.states or tuple(moving)) if outputs is None else outputs
    _check_ends(system, rest, inputs, outputs)

    stores, rates = _stores(system)
    wires = [*inputs, *(name for store in stores for name in store.owns)]
    stages = [_beside([identity(len(inputs)), *stores])]
    for layer in _layers(system, moving):
        named_atoms = [_named(system, name) for name in layer]
        stages.append(_stage(wires, [*map(Name, wires)], named_atoms))
        wires += layer
    stages.append(_stage(wires, [*map(Name, outputs), *rates], []))
    body = _chain(stages)
    closed = Trace(body, len(rates)) if rates else body
    return closed, rest.to_text().strip().splitlines()


def _check_ends(
    system: System, rest: System, inputs: Sequence[str], outputs: Iterable[str]
) -> None:
    """Refuse inputs and outputs that cannot become wires. `rest` is what stays as statements."""
    elsewhere = {name for expr in rest.expressions() for name in names(expr)}
    for name in inputs:
        if name not in system.inputs or inputs.count(name) > 1:
            raise ModelError(
                f"'{name}' cannot be an input wire. {did_you_mean(name, {*system.inputs} - {name})}"
                f"Name once each of those that {system.source} uses and does not define: "
                f"{', '.join(system.inputs) or 'there are none'}."
            )
        if name in elsewhere:
            raise ModelError(
                f"'{name}' cannot be an input wire, since a start, a dose or a noise of "
                f"{system.source} uses it. Leave it a column, or use another name there."
            )
    known = [*system.states, *system.definitions, *system.learned, *system.inputs]
    for name in outputs:
        if name not in known:
            raise ModelError(
                f"'{name}' cannot be an output wire. {did_you_mean(name, known)}Name states or "
                f"definitions of {system.source}."
            )


def _stores(system: System) -> tuple[list[Atom], list[Expr]]:
    """The atoms that integrate the states, and the rate that feeds each of their inputs.

    A state with an equation gets a `register`, and all reacting species share one `network`.
    """
    reacting = system.species
    species = set(reacting)
    stores: list[Atom] = []
    rates: list[Expr] = []
    for state in system.states:
        if state not in species:
            stores.append(Atom("register", (state, None)))
            rates.append(system.rates[state])
        elif state == reacting[0]:
            stores.append(Atom("network", tuple(map(_scheme, system.reactions))))
            rates += [reaction.rate for reaction in system.reactions]
    return stores, rates


def _scheme(r: Reaction) -> Scheme:
    """A reaction without its rate: (reactants, products, reversible), with None for a factor 1."""
    left, right = (
        tuple((None if n == 1 else str(n), name) for name, n in side.items())
        for side in (r.reactants, r.products)
    )
    return left, right, r.reversible


def _layers(system: System, moving: Collection[str]) -> list[list[str]]:
    """Definitions and learned functions, each in the first layer after all that it needs."""
    needs = {name: set(names(system.definitions[name])) for name in moving}
    needs |= {name: set(function.inputs) for name, function in system.learned.items()}
    layers = []
    while needs:
        layers.append([name for name, used in needs.items() if not used & needs.keys()])
        for name in layers[-1]:
            del needs[name]
    return layers


def _named(system: System, name: str) -> tuple[list[Expr], Atom]:
    """For a definition or a learned function: the expressions that feed its atom, and the atom."""
    if f := system.learned.get(name):
        settings = name, len(f.inputs), f.lower, f.upper, f.form
        return [*map(Name, f.inputs)], Atom("learn", settings)
    return [system.definitions[name]], Atom("name", (name,))


def _stage(bus: list[str], plain: list[Expr], made: list[tuple[list[Expr], Atom]]) -> Term:
    """A circuit that computes expressions from input wires, which carry the names in `bus`.

    Its outputs are the `plain` expressions, and then for each (arguments, atom) of `made` that atom
    applied to its arguments.
    """
    position = {name: i for i, name in enumerate(bus)}
    leaves: list[int] = []  # the wire of the bus behind each input of the row

    def tree(expr: Expr) -> Term:
        """The circuit of one expression. Each wire of the bus that it reads joins `leaves`."""
        if isinstance(expr, Name) and expr.name in position:
            leaves.append(position[expr.name])
            return identity(1)
        if not isinstance(expr, Call) or expr.op == "pi":
            return Atom("var" if isinstance(expr, Name) else "const", (expr,))
        if expr.op == "if":
            test: Any = expr.args[0]
            return applied([*test.args, *expr.args[1:]], Atom("select", (test.op,)))
        if is_scaling(expr):
            return applied(expr.args[1:], Atom("scale", expr.args[:1]))
        if len(expr.args) != 2:
            return applied(expr.args, Atom(_WORDS[expr.op]))
        # A sum of n terms is n levels deep. Its circuit is two: all terms, then one join at a time.
        spine: list[Call] = []
        while isinstance(expr, Call) and len(expr.args) == 2 and not is_scaling(expr):
            spine.append(expr)
            expr = expr.args[0]
        return _joined([*map(tree, [expr, *(link.args[1] for link in spine[::-1])])], spine[::-1])

    def is_scaling(expr: Call) -> bool:
        """Whether it is a product whose first factor is on no wire, so that `scale` can hold it."""
        factor = expr.args[0]
        if isinstance(factor, Call) and factor.op == "neg" and isinstance(factor.args[0], Name):
            factor = factor.args[0]
        outside = isinstance(factor, Name) and factor.name not in position
        return expr.op == "*" and (outside or isinstance(factor, Num))

    def applied(args: Iterable[Expr], atom: Atom) -> Term:
        return _chain([_beside([*map(tree, args)]), atom])

    try:
        row = _beside([*map(tree, plain), *(applied(*entry) for entry in made)])
    except RecursionError:
        raise ModelError(
            "An expression nests too deeply to become a circuit. Give parts of it names."
        ) from None
    return _chain([route(len(bus), leaves), row])


def _joined(terms: list[Term], links: list[Call]) -> Term:
    """A circuit for `((t0 op1 t1) op2 t2) ...`, from the `terms` and the operators of `links`."""
    joins = [
        _beside([Atom(_WORDS[link.op]), identity(len(links) - i)])
        for i, link in enumerate(links, 1)
    ]
    return _chain([_beside(terms), *joins])


def _is_identity(term: Term) -> bool:
    return isinstance(term, Atom) and term.kind == "route" and term == identity(term.inputs)


def _chain(parts: list[Term]) -> Term:
    """In sequence, without the parts that are plain wires."""
    return sequence(*[part for part in parts if not _is_identity(part)] or parts[:1])


def _beside(parts: list[Term]) -> Term:
    """The parts in parallel, with neighbouring plain wires merged into one identity."""
    row: list[Term] = []
    groups = [part.parts if isinstance(part, Parallel) else [part] for part in parts]
    for part in chain.from_iterable(groups):
        if _is_identity(part) and row and _is_identity(row[-1]):
            row[-1] = identity(row[-1].inputs + part.inputs)
        elif part != identity(0):
            row.append(part)
    return parallel(*row)
