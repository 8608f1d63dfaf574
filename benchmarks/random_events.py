"""The models of `random_models`, with events and algebraic states added.

An algebraic state comes with a formula for the reference: a closed form, or `zero(f, low, high)`,
which is the root of f in that range.
"""

import numpy as np
from random_models import END, PARTS, Case, decades, network


def draw(seed):
    rng = np.random.default_rng([seed, 1])
    odd = rng.random() < 0.5
    case = Case(seed, decades(rng, -6, 7) if odd else 1.0)

    def unit():
        return decades(rng, -12, 20) if odd else 1.0

    species = network(case, rng, unit(), late=True)
    case.times = np.unique(np.append(rng.uniform(0.02, 1, rng.choice([1, 4, 11])), 1) * END)
    case.times *= case.time
    parts = [PARTS[i] for i in rng.choice(len(PARTS), rng.integers(0, 2))]
    for part in parts + [OWN[i] for i in rng.choice(len(OWN), rng.integers(1, 4))]:
        case.parts.append(part.__name__)
        part(case, rng, unit(), species)
    return case


def fitted(case, value):
    return case.constant(value, abs(float(value)))


def when(case, tests, logic="{}", **assignments):
    """`logic` joins the comparisons `tests`."""
    case.events.append(([tests] if isinstance(tests, str) else tests, logic, assignments))


def tally(case, tests, logic="{}", **assignments):
    """An event that also counts its firings, and adds up their times. Returns the count."""
    count, total = case.state("n", 1.0), case.state("w", case.time)
    tests = [
        test.replace("COUNT", count) for test in ([tests] if isinstance(tests, str) else tests)
    ]
    when(case, tests, logic, **assignments, **{count: f"{count} + 1", total: f"{total} + t"})
    return count


def top_up(case, rng, unit, species):
    """Up to a number of times, however fast the species is used."""
    name, size = species[0], case.units[species[0]]
    level, amount = fitted(case, size * decades(rng, -4, -0.1)), fitted(case, size * 1.1)
    tests = [f"{name} {rng.choice(['<', '<='])} {level}", f"COUNT < {rng.integers(1, 30)}"]
    tally(case, tests, "{} and {}", **{name: rng.choice([amount, f"{name} + {amount}"])})


def dilution(case, rng, unit, species):
    """Of all species at once, when one or a ratio passes a level."""
    name, size, left = rng.choice(species[1:]), case.units[species[0]], rng.uniform(0.1, 0.9)
    level = fitted(case, decades(rng, -3, -0.5))
    test = rng.choice([f"{name} > {level} * {size!r}", f"{name} / ({name} + {size!r}) > {level}"])
    tally(case, [test, "COUNT < 12"], "{} and {}", **{x: f"{left!r} * {x}" for x in species})


def relay(case, rng, unit, species):
    """A thermostat with a dead band, which also drives a reaction."""
    name, on = case.state("T", 100.0, rng.uniform(3, 3.28)), case.state("on", 1.0, 1.0)
    band, size = decades(rng, -0.7, 1), case.units[species[0]]
    case.react(f"({fitted(case, 90.0)} * {on} - ({name} - 290)) / {case.time!r}", **{name: 1})
    case.react(f"{on} * {size / case.time!r}", **{rng.choice(species): 1})
    tally(case, [f"{name} > {fitted(case, 330 + band)}", f"{on} > 0"], "{} and {}", **{on: "0"})
    when(case, f"{name} < 330", **{on: "1"})


def ball(case, rng, unit, species):
    """It may come to rest in finite time, which no solver can pass; or be caught before that."""
    h, v = case.state("h", unit, 1.0), case.state("v", unit / case.time)
    case.react(v, **{h: 1})
    case.react(fitted(case, decades(rng, -0.7, 1) * unit / case.time**2), **{v: -1})
    back = {v: f"-{fitted(case, rng.uniform(0.3, 0.97))} * {v}"}
    count = tally(case, f"{h} < 0", **back, **({h: "0"} if rng.random() < 0.5 else {}))
    if rng.random() < 0.85:
        when(case, f"{count} >= {rng.integers(3, 12)}", **{h: repr(unit), v: "0", count: "0"})


def neuron(case, rng, unit, species):
    """It runs away to a threshold under a varying drive, and is reset."""
    v, drive = case.state("V", unit), rng.choice(species)
    push = f"{fitted(case, rng.uniform(0.5, 3))} + {drive} / {case.units[drive]!r}"
    push += f" + 0.4 * sin(3 * t / {case.time!r}) + ({v} / {unit!r})**2"
    case.react(f"{unit / case.time!r} * ({push})", **{v: 1})
    reset = "0" if rng.random() < 0.5 else f"-{fitted(case, unit)}"
    tally(case, f"{v} >= {fitted(case, unit * decades(rng, 0, 3))}", **{v: reset})


def clocks(case, rng, unit, species):
    """On a sample, on a dose, at 0 or at a fitted time. Two events swap values, and one sets."""
    a, b = map(str, rng.choice(species, 2, replace=False))
    time = rng.choice([
        repr(float(rng.choice(case.times))), repr(float(case.times[-1])), "0.0",
        fitted(case, rng.uniform(0.1, END) * case.time),
    ])  # fmt: skip
    last = [*case.fitted][-1]
    case.react(f"0 * {last}", **{a: 1})
    case.clocks.append(time)
    first, second = rng.choice([">", ">="], 2)
    when(case, f"t {first} {time}", **{a: b})
    tally(case, f"t {second} {time}", **{b: f"{a} + {fitted(case, 0.3 * case.units[a])}"})
    if rng.random() < 0.5:
        case.doses.append((a, repr(case.units[a]), time))


def brief_condition(case, rng, unit, species):
    """It holds for a thousandth of the run, on a ramp or at the top of a wave."""
    name, share = case.state("T", 100.0, 3.0), decades(rng, -3, -1.5)
    case.react(fitted(case, 100 / END / case.time), **{name: 1})
    middle, width = fitted(case, rng.uniform(315, 385)), 100 * share
    case.narrowest, target = min(case.narrowest, share * END), rng.choice(species)
    change = {target: f"{target} + {case.units[target]!r} * {name} / 300"}
    low, high = f"{name} > {middle} - {width!r}", f"{name} < {middle} + {width!r}"
    tests, logic = [
        ([low, high], "{} and {}"),
        ([low, high], "when({}, when({}, 1, 0), 0) > 0.5"),
        ([f"abs({name} - {middle}) < {width!r}"], "{}"),
        ([f"exp(-(({name} - {middle}) / {width!r})**2) > 0.4"], "{}"),
        ([f"cos(({name} - {middle}) / 5) > {float(np.cos(width / 5))!r}"], "{}"),
    ][rng.integers(5)]
    tally(case, tests, logic, **change)


def cascade(case, rng, unit, species):
    """A dose or a threshold sets off a chain of events at one time."""
    name, size = rng.choice(species), case.units[species[0]]
    case.doses.append((name, repr(3 * size), fitted(case, rng.uniform(0.1, END) * case.time)))
    tests = [f"{name} > {2.5 * size!r}", f"{species[-1]} > {fitted(case, 0.31 * size)}"]
    count = tally(case, tests, "{} or {}")
    for _ in range(rng.integers(1, 4)):
        target = rng.choice(species)
        count = tally(case, f"{count} > 0", **{target: f"0.5 * {target} + 0.11 * {name}"})


def on_a_switch(case, rng, unit, species):
    """A rate jumps where the event fires."""
    name, made = case.state("Z", unit, 1.0), case.state("Y", unit)
    level, rate = fitted(case, unit * rng.uniform(0.1, 0.8)), fitted(case, 1 / case.time)
    case.react(f"{rate} * {name} * when({name} > {level}, 1, 0.1)", **{name: -1, made: 1})
    tally(case, f"{name} < {level}", **{made: f"{made}**2 / {unit!r}"})


def many_decades(case, rng, unit, species):
    """A growth is harvested to all but nothing."""
    name = case.state("N", unit, 1.0)
    case.react(f"{fitted(case, decades(rng, 0.3, 1.3) / case.time)} * {name}", **{name: 1})
    case.exact.add(name)
    seed = fitted(case, unit * decades(rng, -18, -2))
    tally(case, f"{name} > {unit * decades(rng, 0.5, 6)!r}", **{name: seed})


def solve(case, name, unit, equation, reference, guess=None):
    """`@` stands for the new state."""
    name = case.state(name, unit, guess or 0.0)
    case.algebraic[name] = equation.replace("@", name), reference.replace("@", name)
    return name


def titration(case, rng, unit, species):
    """Through the equivalence point, as one equation or several; the pH drives a hydrolysis."""
    total = decades(rng, -3, 0)
    acid, Ka = fitted(case, total * unit), fitted(case, decades(rng, -9, 1) * unit)
    base, Kw = case.state("Na", total * unit, rng.choice([0, 0.3, 1.5])), 1e-14 * unit**2
    case.react(fitted(case, total * unit * rng.uniform(0.12, 0.3) / case.time), **{base: 1})
    balance = f"H + {base} - {acid} * {Ka} / ({Ka} + H) - {Kw!r} / H"
    exact = f"{unit!r} * exp(zero(lambda s: (lambda H: {balance})({unit!r} * exp(s)), -45, 5))"
    guess = rng.choice([0, 0, 1e-7, 1.0])
    if rng.random() < 0.5:
        equation = f"@ + {base} = {acid} * {Ka} / ({Ka} + @) + {Kw!r} / @"
        H = solve(case, "H", 1e-11 * unit, equation, exact, guess * 1e11)
    else:
        OH, A = (f"{x}{len(case.units) + i}" for i, x in enumerate(("OH", "A"), 1))
        H = solve(case, "H", 1e-11 * unit, f"@ + {base} = {A} + {OH}", exact, guess * 1e11)
        solve(case, "OH", 1e-11 * unit, f"@ * {H} = {Kw!r}", f"{Kw!r} / {H}")
        equation = f"@ * {H} = {Ka} * ({acid} - @)"
        solve(case, "A", total * unit, equation, f"{acid} * {Ka} / ({Ka} + {H})")
    case.react(f"-log({H} / {unit!r}) / {case.time!r}", **{case.state("Y", 10.0): 1})
    ester = case.state("E", total * unit, 0.3)
    speed = decades(rng, 0, 4) / total / unit / case.time
    case.react(f"{speed!r} * {Kw!r} / {H} * {ester}", **{ester: -1, base: -1})
    if rng.random() < 0.5:
        case.doses.append((base, repr(0.6 * total * unit), fitted(case, 3.3 * case.time)))
    if rng.random() < 0.5:
        limit = fitted(case, unit * decades(rng, -10.5, -6))
        tally(case, f"{H} < {limit}", **{base: f"{rng.uniform(0.2, 0.9)!r} * {base}"})


def binding(case, rng, unit, species):
    """Perhaps very tight. Only the free part of a species is cleared."""
    name, size = rng.choice(species), case.units[species[0]]
    K, sites = fitted(case, size * decades(rng, -8, 0)), fitted(case, size * decades(rng, -2, 0))
    gap = f"sqrt(({name} - {sites})**2 + {K} * (2 * {name} + 2 * {sites} + {K}))"
    exact = f"2 * {name} * {sites} / ({name} + {sites} + {K} + {gap})"
    bound = solve(case, "C", size, f"{K} * @ = ({name} - @) * ({sites} - @)", exact)
    case.react(f"({name} - {bound}) * {decades(rng, -1, 2) / case.time!r}", **{name: -1})


def signed_root(case, rng, unit, species):
    """It passes through 0, and its equation has a kink, a jump or an input."""
    name, case.ramp = rng.choice(species), (300.0, 400.0)
    x = f"{name} / {case.units[name]!r} - {fitted(case, 0.2)} + " + rng.choice([
        f"sin(t / {case.time!r})", "(u - 350) / 30", f"abs(t / {case.time!r} - 4.1) - 2",
        f"when(t > {fitted(case, 4.1 * case.time)}, 3, -2)",
    ])  # fmt: skip
    case.react(f"0 * {[*case.fitted][-1]}", **{name: 1})
    left = rng.choice(["Z + Z**3", "exp(Z) - 1 + Z", "Z + 3 * tanh(5 * Z)"])
    equation = f"{left.replace('Z', f'(@ / {unit!r})')} = {x}"
    z = solve(case, "z", unit, equation, f"{unit!r} * zero(lambda Z: {left} - ({x}), -99, 99)")
    case.react(f"max({z}, 0) / {case.time!r}", **{case.state("Y", unit): 1})
    if rng.random() < 0.6:
        tally(case, f"{z} > {0.1 * unit!r}", **{name: f"1.5 * {name}"})


def branch(case, rng, unit, species):
    """One of the three roots of z^3 - 3 z = x, which a guess chooses. x stays short of a fold."""
    name, which = rng.choice(species), rng.integers(3)
    phase = f"t / {case.time!r} + 0.3 * tanh({name} / {case.units[name]!r})"
    x = f"{fitted(case, rng.uniform(1, 1.99))} * sin({phase})"
    exact = f"{unit!r} * 2 * cos((acos({x} / 2) + {float(2 * np.pi * which)!r}) / 3)"
    equation = f"(@ / {unit!r})**3 - 3 * @ / {unit!r} = {x}"
    z = solve(case, "z", unit, equation, exact, (2.5, -2.5, 0.1)[which])
    case.react(f"{z} / {case.time!r}", **{case.state("Y", unit): 1})


OWN = [
    top_up, dilution, relay, ball, neuron, clocks, brief_condition, cascade, on_a_switch,
    many_decades, titration, titration, binding, signed_root, branch,
]  # fmt: skip
