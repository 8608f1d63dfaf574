"""The three combinators. A circuit that exists is well typed, and every loop has a register."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from hybridmodels.equations.errors import ModelError

from .atoms import Atom, identity

MAX_ATOMS = 200_000
MAX_WIRES = 20_000
MAX_DEPTH = 150
MAX_ENDS = 3_000_000
_WIDTH = 88


class WiringError(ModelError):
    """Parts that do not fit together. `joint` counts the `>>` or `@` at which that was found."""

    def __init__(self, cause: str, cure: str, joint: int = 0) -> None:
        super().__init__(f"{cause[0].upper()}{cause[1:]}. {cure}")
        self.cause, self.cure, self.joint = cause, cure, joint


class _Composite:
    """A circuit of several atoms, with the properties that `Atom` has for one."""

    inputs: int
    outputs: int
    through: tuple[int, ...]
    owns: tuple[str, ...]
    size: int
    depth: int
    ends: int  # of wires, at all of its atoms

    def _measure(self, parts: tuple[Term, ...]) -> None:
        """Set `size`, `depth`, `ends` and `owns` (the names that it gives) from the parts.

        It raises `WiringError` if the circuit is too large, or two parts give the same name.
        """
        size, depth = sum(part.size for part in parts), 1 + max(part.depth for part in parts)
        if size > MAX_ATOMS or depth > MAX_DEPTH:
            raise WiringError(
                f"the circuit has more than {MAX_ATOMS:,} atoms or {MAX_DEPTH} levels",
                "Write some of it as equations.",
            )
        if (ends := sum(part.ends for part in parts)) > MAX_ENDS:
            raise WiringError(
                f"the atoms have more than {MAX_ENDS:,} inputs and outputs in all",
                "Write some of it as equations.",
            )
        owns = tuple(name for part in parts for name in part.owns)
        if twice := [name for name, count in Counter(owns).items() if count > 1]:
            raise WiringError(
                f"two atoms are both named '{twice[0]}'",
                f"Rename one. To use a part again, write part[{twice[0]} = OTHER], or in Python "
                f"part.rename({twice[0]}='OTHER').",
                max(i for i, part in enumerate(parts[1:]) if twice[0] in part.owns),
            )
        # By `vars`, because the subclasses are frozen.
        vars(self).update(size=size, depth=depth, ends=ends, owns=owns)

    def _type(self, inputs: int, through: Iterable[int]) -> None:
        """Set the wire counts, and for each output the inputs that reach it, as `Atom.through`."""
        through = tuple(through)
        vars(self).update(inputs=inputs, outputs=len(through), through=through)

    def __str__(self) -> str:
        return _flat(self)  # pyright: ignore[reportArgumentType]


@dataclass(frozen=True)
class Sequence(_Composite):
    """The outputs of each part are the inputs of the next."""

    parts: tuple[Term, ...]

    def __post_init__(self) -> None:
        """Check that the parts fit, and find which inputs reach each output with no register.

        `through` has a bit mask of those inputs for each output.
        """
        self._measure(self.parts)
        _check_joints(self.parts)
        through = self.parts[0].through
        for part in self.parts[1:]:
            through = [_gather(through, mask) for mask in part.through]
        self._type(self.parts[0].inputs, through)


@dataclass(frozen=True)
class Parallel(_Composite):
    """Side by side, with the wires of the first part first."""

    parts: tuple[Term, ...]

    def __post_init__(self) -> None:
        """Check the size, and join the parts' bit masks of which inputs reach which output."""
        self._measure(self.parts)
        if max(sum(p.inputs for p in self.parts), sum(p.outputs for p in self.parts)) > MAX_WIRES:
            raise WiringError(
                f"more than {MAX_WIRES:,} wires run side by side", "Write some of it as equations."
            )
        inputs, through = 0, []
        for part in self.parts:
            through += [mask << inputs for mask in part.through]
            inputs += part.inputs
        self._type(inputs, through)


@dataclass(frozen=True)
class Trace(_Composite):
    """Feedback: the last `wires` outputs of `body` are its last `wires` inputs."""

    body: Term
    wires: int = 1

    def __post_init__(self) -> None:
        """Check that every feedback loop passes a register, and set the type of the closed circuit.

        `through` has a bit mask for each output, of the inputs that reach it with no register
        between. A cycle among the fed-back wires in those masks would be an algebraic loop.
        """
        body, wires = self.body, self.wires
        self._measure((body,))
        if not 0 <= wires <= min(body.inputs, body.outputs):
            raise WiringError(
                f"a trace cannot feed back {_count(wires, 'wire')} of {_typed(body)}",
                "It joins the last outputs to the last inputs, so both must have that many.",
            )
        inputs, outputs = body.inputs - wires, body.outputs - wires
        feedback_masks = body.through[outputs:]
        reach = [1 << i for i in range(inputs)] + [0] * wires
        try:
            needs = {i: list(_bits(mask >> inputs)) for i, mask in enumerate(feedback_masks)}
            for i in TopologicalSorter(needs).static_order():
                reach[inputs + i] = _gather(reach, feedback_masks[i])
        except CycleError as error:
            wire = min(error.args[1]) + 1
            raise WiringError(
                f"the loop from output {outputs + wire} back to input {inputs + wire} of "
                f"{_typed(body)} has no register, so its value would depend on itself",
                "Put a register in the loop, or solve the loop by hand.",
            ) from None
        self._type(inputs, (_gather(reach, mask) for mask in body.through[:outputs]))


Term = Atom | Sequence | Parallel | Trace


def sequence(*parts: Term) -> Term:
    _check_joints(parts)  # before they are flattened, to name the parts as they were given
    return _join(Sequence, parts)


def parallel(*parts: Term) -> Term:
    return _join(Parallel, parts) if parts else identity(0)


def _join(kind: type[Sequence | Parallel], parts: tuple[Term, ...]) -> Term:
    """Join parts in sequence or in parallel, and flatten those that are of that `kind` already.

    The position in a `WiringError` is translated back to the parts as they were given.
    """
    if len(parts) == 1:
        return parts[0]
    groups = [part.parts if isinstance(part, kind) else (part,) for part in parts]
    try:
        return kind(tuple(part for group in groups for part in group))
    except WiringError as error:
        places = [i for i, group in enumerate(groups) for _ in group]
        error.joint = max(places[error.joint + 1] - 1, 0)
        raise


def rename(term: Term, new: Mapping[str, str]) -> Term:
    """The same circuit with each name that is a key of `new` replaced by its value."""
    if isinstance(term, Atom):
        return term.renamed(new)
    if isinstance(term, Trace):
        return Trace(rename(term.body, new), term.wires)
    return type(term)(tuple(rename(part, new) for part in term.parts))


def _check_joints(parts: tuple[Term, ...]) -> None:
    """Raise `WiringError` unless each part has as many outputs as the next has inputs."""
    for joint, (first, second) in enumerate(pairwise(parts)):
        if first.outputs != second.inputs:
            cure = "Copy a wire with split, or put a source beside it, as in id @ var(u)."
            if first.outputs > second.inputs:
                cure = "Drop a wire with discard, or pass it alongside, as in PART @ id."
            raise WiringError(
                f"the {_count(first.outputs, 'output')} of {_typed(first)} cannot feed the "
                f"{_count(second.inputs, 'input')} of {_typed(second)}",
                cure,
                joint,
            )


def _bits(mask: int) -> Iterator[int]:
    """The positions of the bits that are set."""
    while mask:
        yield (position := mask.bit_length() - 1)
        mask ^= 1 << position


def _gather(masks: list[int] | tuple[int, ...], chosen: int) -> int:
    """The union of the masks whose positions are set in `chosen`."""
    union = 0
    for i in _bits(chosen):
        union |= masks[i]
    return union


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _typed(term: Term) -> str:
    """A term for an error message: its text, shortened, and its type."""
    text = str(term)
    text = text if len(text) <= 60 else f"{text[:28]} ... {text[-28:]}"
    return f"'{text}' ({term.inputs} -> {term.outputs})"


def _flat(term: Sequence | Parallel | Trace) -> str:
    """The text of a term, on one line."""
    if isinstance(term, Trace):
        return f"trace({term.body}{'' if term.wires == 1 else f', {term.wires}'})"
    if isinstance(term, Sequence):
        return " >> ".join(map(str, term.parts))
    return " @ ".join(f"({p})" if isinstance(p, Sequence) else str(p) for p in term.parts)


def to_text(term: Term, indent: int = 0) -> str:
    """Text that parses back to the same circuit, on several lines if it is long."""
    if isinstance(term, Atom) or indent > 40:
        return str(term)
    if term.size < _WIDTH / 4 and len(text := str(term)) <= _WIDTH - indent:
        return text
    newline = "\n" + " " * indent
    if isinstance(term, Trace):
        wires = "" if term.wires == 1 else f",{newline}    {term.wires}"
        return f"trace({newline}    {to_text(term.body, indent + 4)}{wires}{newline})"
    if isinstance(term, Sequence):
        return f"{newline}>> ".join(to_text(part, indent + 3) for part in term.parts)
    texts = (
        f"({to_text(part, indent + 3)})"
        if isinstance(part, Sequence)
        else to_text(part, indent + 2)
        for part in term.parts
    )
    return f"{newline}@ ".join(texts)
