"""Collect a model's statements, and refuse those that contradict each other."""

from collections.abc import Iterable
from fractions import Fraction

from hybridmodels.expressions import Call, Expr, Name, Num, names

from .declarations import (
    CORRECTION,
    Algebraic,
    Distribution,
    Dose,
    Equilibration,
    Event,
    Reaction,
    Variation,
)
from .errors import Line
from .reactions import mass_action
from .syntax_tree import (
    Assignments,
    DefinitionStatement,
    DiffusionStatement,
    EquationStatement,
    EquilibrateStatement,
    FitEntry,
    FitStatement,
    HoldStatement,
    LearnEntry,
    LearnStatement,
    NoiseStatement,
    PriorStatement,
    RandomStatement,
    ReactionStatement,
    Side,
    StartStatement,
    Statement,
)

MAX_STATES = 2_000

_RESERVED = {"t": "time", "pi": "the number 3.14159...", "inf": "infinity"}
_SPECIES, _EQUATION = "a species in a reaction", "a state with an equation"
_DEFINED, _FITTED, _LEARNED = "defined", "fitted", "learned"
_ALGEBRAIC = "a state with a solve line"
_CURES = {
    frozenset((_SPECIES, _ALGEBRAIC)): (
        "Its equation alone fixes {0}. Keep it in the rate only, and let the reaction change a "
        "total that the equation reads."
    ),
    frozenset((_ALGEBRAIC, _DEFINED)): "For a first guess write {0}(0) = ...",
    frozenset((_SPECIES, _EQUATION)): (
        "A state has reactions or an equation, not both. Write the extra term as a reaction with "
        "an empty side: -> {0} : RATE."
    ),
    frozenset((_SPECIES, _DEFINED)): (
        "For its start write {0}(0) = ... If it never changes, keep it in the rate only."
    ),
    frozenset((_EQUATION, _DEFINED)): "For its start write {0}(0) = ...",
    frozenset((_SPECIES, _FITTED)): "To fit its start write {0}(0) = {0}_0 and fit {0}_0.",
    frozenset((_EQUATION, _FITTED)): "To fit its start write {0}(0) = {0}_0 and fit {0}_0.",
    frozenset((_DEFINED, _FITTED)): "To fit it from a start, write only: fit {0} = START.",
}


class Draft:
    """The statements of a model so far, sorted by kind, with the line of each for errors."""

    def __init__(self) -> None:
        self.roles: dict[str, tuple[str, Line]] = {}
        self.first: dict[str, Line] = {}  # where each name first appears
        self.uses: list[tuple[Line, Expr]] = []
        self.stated: dict[tuple[str, str], Line] = {}  # by the kind of statement and the name
        self.order: dict[str, int] = {}  # each state, with the order of its equation
        self.reactions: list[Reaction] = []
        self.automatic: dict[str, Line] = {}  # the constants k_1, k_2, ... of mass action
        self.in_rates: dict[str, Line] = {}  # names in rate laws that were written out
        self.equations: dict[str, Expr] = {}
        self.definitions: dict[str, Expr] = {}
        self.starts: dict[str, Expr] = {}
        self.constants: dict[str, FitEntry] = {}
        self.random: dict[str, dict[Variation, Line]] = {}
        self.learned: dict[str, LearnEntry] = {}
        self.noises: dict[str, Distribution] = {}
        self.priors: dict[str, Distribution] = {}
        self.doses: list[tuple[Line, Dose]] = []
        self.events: list[tuple[Line, Event]] = []
        self.algebraic: list[tuple[Line, Algebraic]] = []
        self.held: list[str] = []
        self.diffusions: dict[str, Expr] = {}
        self.equilibration: Equilibration | None = None

    def add(self, line: Line, statement: Statement) -> None:
        """Take in one statement, unless it contradicts an earlier one."""
        match statement:
            case ReactionStatement():
                self._reaction(line, *statement)
            case EquationStatement():
                self._equation(line, *statement)
            case DefinitionStatement(name, value):
                self._declare(line, name, _DEFINED)
                self._use(line, [value])
                self.definitions[name] = value
            case StartStatement(name, value):
                self._once(line, "start", name)
                self._use(line, [value])
                self.starts[name] = value
            case FitStatement(constants):
                for constant in constants:
                    self._declare(line, constant.name, _FITTED)
                    self.constants[constant.name] = constant
            case RandomStatement():
                self._random(line, *statement)
            case LearnStatement(functions):
                for function in functions:
                    self._learn(line, function)
            case NoiseStatement(targets, distribution):
                self.noises |= self._distributed(line, "noise", targets, distribution)
            case PriorStatement(targets, distribution):
                self.priors |= self._distributed(line, "prior", targets, distribution)
            case Dose():
                self._use(line, (statement.amount, *statement.timing))
                self.doses.append((line, statement))
            case Event():
                self._use(line, statement.expressions)
                self.events.append((line, statement))
            case Algebraic(state, left, right):
                self._declare(line, state, _ALGEBRAIC)
                self._state(line, state)
                self._use(line, (left, right))
                self.algebraic.append((line, statement))
            case HoldStatement(columns):
                for name in columns:
                    self._once(line, "hold", name)
                    self.held.append(name)
            case DiffusionStatement(state, value):
                self._once(line, "diffusion", state)
                self._use(line, [value])
                self.diffusions[state] = value
            case EquilibrateStatement():
                self._equilibrate(line, *statement)

    def line_of(self, name: str) -> Line:
        """The line that says what a name is."""
        return self.roles[name][1]

    def _declare(self, line: Line, name: str, role: str) -> None:
        """Record what a name is, unless it is reserved or is something else already."""
        if name in _RESERVED:
            raise line.error(f"'{name}' is {_RESERVED[name]}", "Choose another name.", name)
        if name.endswith("'"):
            cure = "A prime marks a derivative. Choose a name of letters, digits and _."
            raise line.error(f"{name} cannot be {role}", cure, name)
        if name in self.roles:
            old, place = self.roles[name]
            if old == role == _SPECIES:
                return
            cure = _CURES.get(frozenset((old, role)), "Remove one of the two, or rename it.")
            cause = f"'{name}' is already {old}, on line {place.number}"
            raise line.error(cause, cure.format(name), name)
        self.roles[name] = role, line
        self.first.setdefault(name, line)

    def _state(self, line: Line, name: str, order: int = 1) -> None:
        """Record a state and the order of its equation."""
        self.order[name] = order
        self.first.setdefault(name, line)
        if len(self.order) > MAX_STATES:
            cause = f"the model has more than {MAX_STATES:,} states"
            raise line.error(cause, "Lump species together, or split the model.", name)

    def _use(self, line: Line, expressions: Iterable[Expr]) -> None:
        """Record expressions for the checks, and where each of their names first appears."""
        for expr in expressions:
            self.uses.append((line, expr))
            for name in names(expr):
                self.first.setdefault(name, line)

    def _once(self, line: Line, kind: str, name: str) -> None:
        """Refuse a second statement of this kind about this name."""
        if (kind, name) in self.stated:
            cause = f"line {self.stated[kind, name].number} already gives the {kind} of '{name}'"
            raise line.error(cause, "Remove one of the two.", name)
        self.stated[kind, name] = line

    def _side(self, line: Line, terms: Side) -> dict[str, Fraction]:
        """Declare the species on one side of a reaction, and return their coefficients."""
        side: dict[str, Fraction] = {}
        for text, name in terms:
            coefficient = Fraction(text or 1)
            if not coefficient:
                raise line.error(f"the coefficient of '{name}' is 0", "Leave it out.", name)
            self._declare(line, name, _SPECIES)
            self._state(line, name)
            side[name] = side.get(name, 0) + coefficient
        return side

    def _mass_action(self, line: Line, side: dict[str, Fraction]) -> Expr:
        """The rate of mass action for these reactants, with the next automatic constant."""
        constant = f"k_{len(self.automatic) + 1}"
        self.automatic[constant] = line
        return mass_action(constant, side)

    def _reaction(
        self, line: Line, left: Side, right: Side, reversible: bool, rate: Expr | None
    ) -> None:
        """Record a reaction. Without a `rate` it gets mass action, with a new constant each way."""
        reactants, products = self._side(line, left), self._side(line, right)
        if not reactants and not products:
            raise line.error("the reaction has no species", "Name one on either side: A -> B.")
        if rate is None:
            rate = self._mass_action(line, reactants)
            if reversible:
                rate = Call("-", (rate, self._mass_action(line, products)))
        else:
            self.in_rates.update(dict.fromkeys(names(rate), line))
        self._use(line, [rate])
        self.reactions.append(Reaction(reactants, products, rate, reversible))

    def _equation(self, line: Line, name: str, order: int, value: Expr) -> None:
        """Record a differential equation. `x'' = f` becomes two of first order, for x and x'."""
        if order > 2:
            cure = f"Name the derivative as a state: {name}' = v, then v'' = ..."
            raise line.error("equations are of first or second order", cure)
        self._declare(line, name, _EQUATION)
        self._state(line, name, order)
        self._use(line, [value])
        if order == 2:
            self.equations[name] = Name(f"{name}'")
            name += "'"
            self._state(line, name)
        self.equations[name] = value

    def _random(self, line: Line, constants: tuple[str, ...], per: str, correlated: bool) -> None:
        """Record that these differ at random. Each may do so once for each column."""
        if correlated and len(constants) < 2:
            cure = "Name all on one line, as in random CL, V correlated."
            raise line.error("one constant has nothing to be correlated with", cure, "correlated")
        for name in constants:
            own = self.random.setdefault(name, {})
            for other in (place for each, place in own.items() if each.per == per):
                cause = f"line {other.number} already makes '{name}' random per {per}"
                raise line.error(cause, "Remove one of the two.", name)
            own[Variation(per, min(constants) if correlated else "")] = line

    def _learn(self, line: Line, function: LearnEntry) -> None:
        """Record a learned function, whose inputs must all differ."""
        name, inputs = function.name, function.inputs
        if len(set(inputs)) < len(inputs):
            raise line.error(f"'{name}' has the same input twice", "Name each once.", name)
        if function.near not in (None, Num(1)):
            corrected = Call("*", (function.near, Name(name + CORRECTION)))
            self.add(line, DefinitionStatement(name, corrected))
            function = function._replace(name=name + CORRECTION, near=Num(1))
        self._declare(line, function.name, _LEARNED)
        self._use(line, map(Name, inputs))
        self.learned[function.name] = function

    def _distributed(
        self, line: Line, kind: str, targets: Iterable[str], distribution: Distribution
    ) -> dict[str, Distribution]:
        """Record that the targets have this noise or prior (`kind`), and return it by target.

        None of them may have one yet.
        """
        for name in targets:
            self._once(line, kind, name)
        self._use(line, distribution.args)
        return dict.fromkeys(targets, distribution)

    def _equilibrate(
        self, line: Line, condition: Expr | None, changes: Assignments, resets: Assignments
    ) -> None:
        """Record the one `equilibrate` statement: the model starts from a steady state.

        `changes` hold while it settles, and `resets` then give states other values.
        """
        if self.equilibration:
            raise line.error("the model is already equilibrated", "Join the two lines.")
        for kind, settings in (("earlier value", changes), ("reset", resets)):
            for name, _ in settings:
                self._once(line, kind, name)
        self.equilibration = Equilibration(condition, dict(changes), dict(resets))
        self._use(line, self.equilibration.expressions)

    def close(self) -> None:
        """Finish by declaring as fitted each k_1, k_2, ... of mass action that no line defines.

        It refuses such a name if a state or a written rate uses it too.
        """
        for name, line in self.automatic.items():
            other = self.in_rates.get(name)
            if other is None and name in self.order:
                other = self.line_of(name)
            if other:
                cause = f"this reaction gets the constant {name}, which line {other.number} uses"
                raise line.error(cause, "Write its rate after a colon, or rename the other one.")
            if name not in self.roles:
                self.add(line, FitStatement((FitEntry(name),)))
        # Those of mass action come first, in their own order, whether or not a line names them.
        first = {name: self.constants[name] for name in self.automatic if name in self.constants}
        self.constants = first | self.constants
