"""What a model's text says, as plain values."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from hybridmodels.expressions import Expr, Name, names, to_text
from hybridmodels.expressions.printing import name_text

from .declarations import (
    Algebraic,
    Constant,
    Distribution,
    Dose,
    Equilibration,
    Event,
    Learned,
    Reaction,
)
from .errors import Line
from .writing import (
    algebraic_text,
    constant_text,
    distribution_text,
    dose_text,
    equilibration_text,
    event_text,
    learned_text,
    random_text,
    reaction_sums,
    reaction_text,
)


@dataclass(frozen=True, repr=False)
class System:
    """A checked model. Treat its dictionaries as read-only.

    A second-order `x` has `order` 2 and is followed by the first-order state `x'`. `definitions`
    and `learned` are in dependency order. `initial` and dose times never depend on states.
    `rates` are the plain sums: stopping a learned reaction is left to whoever solves them.
    An algebraic state is among the `states`, with the rate 0, and its start is only a guess.
    """

    text: str = field(compare=False)
    states: tuple[str, ...]
    reactions: tuple[Reaction, ...]
    rates: dict[str, Expr]
    definitions: dict[str, Expr]
    initial: dict[str, Expr]
    constants: dict[str, Constant]
    learned: dict[str, Learned]
    noise: dict[str, Distribution]
    priors: dict[str, Distribution]
    doses: tuple[Dose, ...]
    held: tuple[str, ...]
    diffusion: dict[str, Expr]
    inputs: tuple[str, ...]
    derived: tuple[str, ...]
    fixed: dict[str, float]
    order: dict[str, int]
    source: str = field(default="the model", compare=False)
    lines: dict[str, Line] = field(default_factory=dict, compare=False)  # of each name's first use
    equilibration: Equilibration | None = None
    endpoints: dict[str, Expr] = field(default_factory=dict)
    """The definitions that sum up a run, in dependency order. Nothing else reads them."""
    events: tuple[Event, ...] = ()
    algebraic: tuple[Algebraic, ...] = ()

    def __hash__(self) -> int:
        return hash((frozenset(self.rates.items()), frozenset(self.definitions.items())))

    def __repr__(self) -> str:
        return f"System({self.text!r})"

    @property
    def species(self) -> tuple[str, ...]:
        """The states that take part in reactions."""
        return tuple(dict.fromkeys(s for reaction in self.reactions for s in reaction.species))

    @property
    def algebraic_states(self) -> tuple[str, ...]:
        return tuple(equation.state for equation in self.algebraic)

    @property
    def not_by_rates(self) -> frozenset[str]:
        """The states that an event or an algebraic equation sets, whatever their rates say."""
        return frozenset(self.algebraic_states).union(*(event.targets for event in self.events))

    @property
    def beside_rates(self) -> tuple[Expr, ...]:
        """The expressions of events and algebraic equations, which move states as rates do."""
        sides = (side for equation in self.algebraic for side in (equation.left, equation.right))
        return (*sides, *(expr for event in self.events for expr in event.expressions))

    def depends(self, expr: Expr) -> frozenset[str]:
        """Every name that `expr` reaches through definitions and learned functions."""
        reached: set[str] = set()
        waiting = list(names(expr))
        while waiting:
            name = waiting.pop()
            if name in reached:
                continue
            reached.add(name)
            if name in self.definitions:
                waiting += names(self.definitions[name])
            elif name in self.learned:
                waiting += self.learned[name].inputs
        return frozenset(reached)

    def expressions(self) -> Iterator[Expr]:
        """Every stated expression, and the names in endpoints and `learn` lines."""
        reacting = set(self.species)
        yield from (reaction.rate for reaction in self.reactions)
        yield from (rate for state, rate in self.rates.items() if state not in reacting)
        for group in (self.definitions, self.initial, self.diffusion):
            yield from group.values()
        for distribution in (*self.noise.values(), *self.priors.values()):
            yield from distribution.args
        for dose in self.doses:
            yield from (dose.amount, *dose.timing)
        yield from self.beside_rates
        if self.equilibration:
            yield from self.equilibration.expressions
        yield from (Name(x) for x in names(*self.endpoints.values()) if x not in self.endpoints)
        yield from (Name(name) for function in self.learned.values() for name in function.inputs)

    @property
    def timeless(self) -> bool:
        """Whether it is an algebraic relation, whose table needs no times."""
        return not self.states and all("t" not in names(expr) for expr in self.expressions())

    def locate(self, name: str) -> str:
        """Where a name first appears, such as "m.model, line 3"."""
        return str(self.lines.get(name, self.source))

    def odes(self, digits: int | None = None) -> str:
        """The equations, one line a state, and then the events."""
        sums = reaction_sums(self.reactions, digits)
        lines = {
            state: f"d{name_text(state)}/dt = {sums.get(state) or to_text(rate, digits)}"
            for state, rate in self.rates.items()
        }
        lines |= {equation.state: algebraic_text(equation, digits) for equation in self.algebraic}
        events = (event_text(event, digits) for event in self.events)
        return "\n".join([*(lines[state] for state in self.states), *events])

    def to_text(self, digits: int | None = None) -> str:
        """The whole model in a standard layout, which parses back to an equal system."""
        lines = list(self._dynamics_lines(digits))
        lines += [
            f"{name_text(name)} = {to_text(e, digits)}"
            for name, e in (self.definitions | self.endpoints).items()
        ]
        lines += [
            f"{name_text(name)}(0) = {to_text(e, digits)}" for name, e in self.initial.items()
        ]
        if self.equilibration:
            lines.append(equilibration_text(self.equilibration, digits))
        lines += [
            f"diffusion {name_text(name)} = {to_text(e, digits)}"
            for name, e in self.diffusion.items()
        ]
        lines += [dose_text(dose, digits) for dose in self.doses]
        lines += [event_text(event, digits) for event in self.events]
        lines += [f"hold {name_text(name)}" for name in self.held]
        lines += map(learned_text, self.learned.values())
        lines += [constant_text(c, digits) for c in self.constants.values()]
        lines += random_text(self.constants.values())
        lines += [
            f"noise {name_text(n)} = {distribution_text(d, digits)}" for n, d in self.noise.items()
        ]
        lines += [
            f"prior {name_text(n)} = {distribution_text(d, digits)}" for n, d in self.priors.items()
        ]
        return "\n".join(lines) + "\n"

    def _dynamics_lines(self, digits: int | None) -> Iterator[str]:
        """The text of the reactions and equations, ordered so that the states keep their order.

        A parser numbers states as it meets them, so each reaction is written when its first new
        species is due.
        """
        waiting = deque(self.reactions)
        species = set(self.species)
        algebraic = {equation.state: equation for equation in self.algebraic}
        written: set[str] = set()
        for state in self.states:
            if state in species:
                while waiting and state not in written:
                    reaction = waiting.popleft()
                    written.update(reaction.species)
                    yield reaction_text(reaction, digits)
            elif state in algebraic:
                yield algebraic_text(algebraic[state], digits)
            elif self.order[state] == 1:  # this writes x'' for the state x'
                yield f"{name_text(state)}' = {to_text(self.rates[state], digits)}"
        yield from (reaction_text(reaction, digits) for reaction in waiting)
