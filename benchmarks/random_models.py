"""Random models as people write them, with all that is hard for a solver.

A model is a network of reactions with a few further parts. Formulas are written once, in a syntax
that both the model language and Python read. `pos`, `above` and `root` tell the reference what it
may round off; the model's own text has the plain formula.
"""

import re
from dataclasses import dataclass, field

import numpy as np

END = 10.0  # in units of the model's own time


@dataclass
class Case:
    seed: int
    time: float  # the unit of time
    parts: list = field(default_factory=list)
    units: dict = field(default_factory=dict)  # of each state
    starts: dict = field(default_factory=dict)
    rates: dict = field(default_factory=dict)
    fitted: dict = field(default_factory=dict)  # name -> value and size
    doses: list = field(default_factory=list)  # state, amount and time, as formulas
    corners: list = field(default_factory=list)  # times at which the reference starts afresh
    ramp: tuple | None = None  # the input `u` at the start and at the end
    narrowest: float = END  # feature in time
    exact: set = field(
        default_factory=set
    )  # states that have no absolute tolerance in the reference
    times: np.ndarray = None
    events: list = field(default_factory=list)  # comparisons, what joins them, and assignments
    clocks: list = field(default_factory=list)  # the times that events compare t with
    algebraic: dict = field(default_factory=dict)  # state -> its equation, and a formula for it

    def state(self, name, unit, start=0.0):
        name = f"{name}{len(self.units)}"
        self.units[name], self.starts[name], self.rates[name] = unit, repr(float(start * unit)), []
        return name

    def constant(self, value, size=None):
        """Fitted, until there are enough of those."""
        if len(self.fitted) >= 4 and size is None:
            return repr(float(value))
        self.fitted[name := f"p{len(self.fitted)}"] = float(value), size or abs(float(value))
        return name

    def react(self, rate, **changes):
        for name, change in changes.items():
            self.rates[name].append(f"{change!r} * ({rate})")

    def text(self):
        lines = [
            f"solve {name}: {self.algebraic[name][0]}"
            if name in self.algebraic
            else f"{name}' = {' + '.join(terms) or 0}"
            for name, terms in self.rates.items()
        ]
        lines = [re.sub(r"above\[(.*?); (.*?); .*?\]", r"if(\1 > \2, 1, 0)", x) for x in lines]
        lines = [re.sub(r"root\[(.*?); (.*?); .*?\]", r"\1^\2", x) for x in lines]
        starts = {n: x for n, x in self.starts.items() if n not in self.algebraic or float(x)}
        lines += [f"{name}(0) = {start}" for name, start in starts.items()]
        for tests, logic, assignments in self.events:
            changes = ", ".join(f"{name} = {value}" for name, value in assignments.items())
            lines.append(f"when {logic.format(*tests)} then {changes}")
        lines += [f"add {amount} to {name} at {time}" for name, amount, time in self.doses]
        lines += [f"fit {name} = {value!r}" for name, (value, _) in self.fitted.items()]
        return "\n".join(lines).replace("**", "^").replace("pos(", "(").replace("when(", "if(")

    def table(self):
        found = {"time": self.times} | {name: np.ones(len(self.times)) for name in self.units}
        if self.ramp:
            found = {
                name: np.append(0.0 if name == "time" else np.nan, x) for name, x in found.items()
            }
            found["u"] = np.interp(found["time"], [0, END * self.time], self.ramp)
        return found


def decades(rng, low, high):
    return float(f"{10 ** rng.uniform(low, high):.3g}")


def draw(seed):
    rng = np.random.default_rng(seed)
    odd = rng.random() < 0.5
    case = Case(seed, decades(rng, -6, 7) if odd else 1.0)

    def unit():
        return decades(rng, -12, 20) if odd else 1.0

    parts = [PARTS[i] for i in rng.choice(len(PARTS), rng.integers(0, 4))]
    species = network(case, rng, unit(), late=bool(parts))
    for part in parts:
        case.parts.append(part.__name__)
        part(case, rng, unit(), species)
    count = rng.choice([1, 3, 12])
    spaced = np.geomspace(1e-3, 1, 12) if rng.random() < 0.2 else rng.uniform(0.02, 1, 12)
    case.times = np.unique(np.append(spaced[: count - 1], 1.0) * END) * case.time
    return case


def network(case, rng, unit, late):
    """With `late`, only its first constants are fitted, which leaves some for the other parts."""
    chain, stiff = rng.random() < 0.4, rng.random() < 0.4
    count = rng.integers(2, 26) if chain and rng.random() < 0.5 else rng.integers(2, 9)
    case.parts += ["chain" if chain else "network"] + ["stiff"] * stiff
    filled = rng.choice([0, 0, 0.3, 1])
    names = [
        case.state("X", unit, 1.0 if i == 0 else decades(rng, -4, 0) * (rng.random() < filled))
        for i in range(count)
    ]
    pairs = [(names[i if chain else rng.integers(i + 1)], names[i + 1]) for i in range(count - 1)]
    pairs += [
        rng.choice(names, 2, replace=False) for _ in range(0 if chain else rng.integers(count))
    ]
    plain = rng.random() < 0.4

    def constant(value):
        return repr(value) if late and len(case.fitted) >= 2 else case.constant(value)

    for a, b in (map(str, pair) for pair in pairs):
        k = (
            decades(rng, 2, 6) if stiff and rng.random() < 0.35 else decades(rng, -1, 1)
        ) / case.time
        law = rng.choice(3) if plain else rng.choice(8)
        other = rng.choice(names)
        if law < 2 or (law == 2 and chain) or (law == 2 and other in (a, b)):
            case.react(f"{constant(k)} * {a}", **{a: -1, b: 1})
        elif law == 2:
            changes = {a: -1, b: 1} | ({other: -1} if rng.random() < 0.5 else {})
            case.react(f"{constant(k / unit)} * {a} * {other}", **changes)
        elif law == 3:
            case.react(f"{constant(k)} * {a} - {k * decades(rng, -1, 1)!r} * {b}", **{a: -1, b: 1})
        elif law == 4:
            half = constant(decades(rng, -8, 0) * unit)
            case.react(f"{constant(k * unit)} * {a} / ({half} + pos({a}))", **{a: -1, b: 1})
        elif law == 5:
            n, half = int(rng.choice([2, 3, 4])), decades(rng, -4, 0) * unit
            rate = f"{constant(k * unit)} * pos({a})**{n} / ({half!r}**{n} + pos({a})**{n})"
            case.react(rate, **{a: -1, b: 1})
        elif law == 6:
            n = float(rng.choice([0.3, 0.5, 0.5, 0.75, 1.5]))
            case.react(
                f"{constant(k * unit ** (1 - n))} * root[{a}; {n}; {unit!r}]", **{a: -1, b: 1}
            )
        else:
            case.react(f"{constant(k / unit)} * {a} * pos({a})", **{a: -2, b: 1})
    return names


def window(case, rng, x, low, high):
    """Near 1 over a narrow range of `x`, which runs from `low` to `high`, and else near 0."""
    share, span = decades(rng, -3, -1), high - low
    case.narrowest = min(case.narrowest, share * END)
    middle = low + span * rng.uniform(0.15, 0.85)
    z = f"(({x} - {case.constant(middle, share * span)}) / {share * span!r})"
    return rng.choice([
        f"when(abs({z}) < 1, 1, 0)", f"when({z} > -1, when({z} < 1, 1, 0), 0)",
        f"max(0, 1 - {z}**2)", f"max(0, 1 - abs({z}))", f"exp(-{z}**2)", f"1 / (1 + {z}**8)",
        f"(tanh(4 * ({z} + 1)) - tanh(4 * ({z} - 1))) / 2", f"max(0, 1 - {z}**2)**1.5",
        f"when({z}**2 < 1, sqrt(abs(1 - {z}**2)), 0)", f"max(0, min({z} + 1, 1 - {z}))",
    ]) + f" * {0.1 / share / case.time!r}"  # fmt: skip


def act(case, rng, unit, species, rate):
    """The pulse feeds a species, consumes one, or is merely added up."""
    name, how = rng.choice(species), rng.choice(3)
    if how == 0:
        case.react(f"{case.units[name]!r} * {rate}", **{name: 1})
    elif how == 1:
        name = case.state("Y", unit, 1.0)
        case.react(f"{name} * {rate}", **{name: -1})
    else:
        case.react(f"{unit!r} * {rate}", **{case.state("Y", unit): 1})


def window_in_time(case, rng, unit, species):
    if rng.random() < 0.7:
        return act(case, rng, unit, species, window(case, rng, "t", 0, END * case.time))
    # Early, on a logarithm that has no value at the start.
    middle, case.narrowest = decades(rng, -1.5, 0), min(case.narrowest, 0.003)
    z = f"(log(t / {case.constant(middle * case.time)}) / 0.1)"
    shape = rng.choice([f"exp(-{z}**2)", f"when(abs({z}) < 1, 1, 0)"])
    act(case, rng, unit, species, f"{shape} * {5 / middle / case.time!r}")


def window_in_a_state(case, rng, unit, species):
    name = case.state("T", 100.0, 3.0)
    case.react(case.constant(100 / END / case.time), **{name: 1})
    act(case, rng, unit, species, window(case, rng, name, 300, 400))


def window_in_an_input(case, rng, unit, species):
    case.ramp = (300.0, 400.0)
    act(case, rng, unit, species, window(case, rng, "u", 300, 400))


def periodic_pulses(case, rng, unit, species):
    phase = f"{case.constant(rng.uniform(1, 4) / case.time)} * t"
    case.narrowest = min(case.narrowest, 0.02)
    shapes = [
        f"sin({phase})**100",
        f"when(cos({phase}) < -0.99, 1, 0)",
        f"exp(200 * (sin({phase}) - 1))",
    ]
    act(case, rng, unit, species, f"{rng.choice(shapes)} / {case.time!r}")


def at_rest(case, rng, unit, species):
    name, rate = case.state("R", unit, 1.0), decades(rng, -0.5, 4) / case.time
    driver = rng.choice(species)
    push = rng.choice(["1", f"{driver} / {case.units[driver]!r}"])
    effect = case.constant(0.0, 1.0)
    case.react(f"{rate!r} * ({unit!r} * (1 + {effect} * {push}) - {name})", **{name: 1})


def doses(case, rng, unit, species):
    name = rng.choice(species)
    if rng.random() < 0.5 and not case.doses:  # nothing happens until the first
        case.starts |= dict.fromkeys(species, "0")
    amount = case.constant(case.units[name] * rng.uniform(0.5, 2))
    for time in rng.uniform(0.1, END, rng.integers(1, 4)) * case.time:
        case.doses.append((name, amount, case.constant(time)))


def threshold(case, rng, unit, species):
    """Something is made while a species is above a level, perhaps only just."""
    name, made = rng.choice(species), case.state("Y", unit)
    level = case.constant(case.units[name] * decades(rng, -3, -0.3) * 1.0003)
    case.narrowest = min(case.narrowest, 0.05)
    case.react(f"{unit / case.time!r} * above[{name}; {level}; {case.units[name]!r}]", **{made: 1})


def sliding(case, rng, unit, species):
    """A thermostat against a varying load, or a solubility limit."""
    if rng.random() < 0.5:
        name, used = case.state("T", 100.0, rng.uniform(3, 3.6)), case.state("Q", unit)
        heat = f"above[{case.constant(330, 30)}; {name}; 100]"
        load = f"(1 + {rng.uniform(0, 0.9)!r} * sin(t / {case.time!r})) * ({name} - 290)"
        case.react(f"{case.constant(rng.uniform(30, 90) / case.time)} * {heat}", **{name: 1})
        case.react(f"{load} / {case.time!r}", **{name: -1})
        case.react(f"{unit / case.time!r} * {heat}", **{used: 1})
    else:
        name, size = rng.choice(species), case.units[species[0]]
        limit, solid = size * decades(rng, -2, -0.5) * 1.0003, case.state("S", size)
        rate = f"{case.constant(size * decades(rng, -1, 1) / case.time)}"
        case.react(f"{rate} * above[{name}; {limit!r}; {size!r}]", **{name: -1, solid: 1})


def growth(case, rng, unit, species):
    """From a tiny seed, or after a fall through many decades."""
    rate = case.constant(decades(rng, 0.3, 1.5) / case.time)
    if rng.random() < 0.5:
        name = case.state("N", unit, decades(rng, -14, -4))
        case.react(f"{rate} * {name} * (1 - {name} / {unit!r})", **{name: 1})
    else:
        name, turn = case.state("N", unit, 1.0), END / 2 * case.time
        case.corners.append(turn)
        case.react(f"when(t < {turn!r}, -1, 1) * {rate} * {name}", **{name: 1})
    case.exact.add(name)


def other_units(case, rng, unit, species):
    """Nuclei from a supersaturation, or a yield, counted in units of their own."""
    name, made = rng.choice(species), case.state("N", unit)
    x = f"{name} / {case.units[name]!r}"
    law = rng.choice([x, f"max(0, {x} - 0.05)**2.5", f"exp(-0.1 / (1e-6 + ({x})**2))"])
    case.react(f"{case.constant(unit / case.time)} * {law}", **{made: 1})


def removable_pole(case, rng, unit, species):
    """The gates of Hodgkin and Huxley, which are 0/0 at one voltage."""
    volts, gate = case.state("V", 50.0, -1.3), case.state("G", 1.0, 0.05)
    case.react(f"{case.constant(rng.uniform(0.3, 3) / case.time)} * (20 - {volts})", **{volts: 1})
    opening = f"0.1 * ({volts} + 40) / (1 - exp(-({volts} + 40) / 10))"
    case.react(f"({opening} * (1 - {gate}) - {gate}) / {case.time!r}", **{gate: 1})


PARTS = [
    window_in_time, window_in_a_state, window_in_an_input, periodic_pulses, at_rest, doses,
    threshold, sliding, growth, other_units, removable_pole,
]  # fmt: skip
