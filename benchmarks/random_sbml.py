"""Random SBML models, simulated here and by libRoadRunner, as imported and as exported again.

    python benchmarks/random_sbml.py [FIRST_SEED [COUNT]]

libRoadRunner has no algebraic rules. It gets the same model with their roots in closed form, and
an export that keeps such a rule is read back by us instead. Each seed also exports a text model
whose doses fall on the times of its events.
"""

import random
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import roadrunner
from sbml_writing import sbml_document

import hybridmodels as hm

TIMES = [0, 0.37, 1, 1.61, 2, 2.83, 3, 4.19, 5.77]  # timed events fall on the whole numbers
TOLERANCE = 1e-5  # of the largest value of each quantity
# Each is defined for 0 < u < 1.
SMOOTH = [
    *("arcsin(u)", "arccos(u)", "arctan(3 * u)", "arccot(u)", "arcsec(1 + u)", "arccsc(1 + u)"),
    *("1 + arcsinh(u - 0.5)", "arccosh(1 + u)", "arctanh(u / 2)", "arccoth(2 + u)"),
    *("arcsech(0.1 + u / 2)", "arccsch(1 + u)", "sech(u)", "root(3, u)", "u^1.5"),
]
STEPPED = [
    *("floor(7 * u - 3)", "ceil(5 * u - 2)", "factorial(ceil(6 * u))", "rem(9 * u - 4, 1.5)"),
    *("quotient(9 * u - 4, 1.5)", "piecewise(1, u > 0.3 && u < 0.45, 0)"),
]
CONDITIONS = [
    *("t > 0", "t > 1", "t >= 1", "t >= 2", "2 < t", "late > 0.5", "A > 9", "B > 5"),
    *("t > 1 and A < 9", "t <= 1 and A > 9"),
]


def random_model(seed):
    """The description of a model for `sbml_document`, the roots of its rules, and its features."""
    rng, features = random.Random(seed), set()

    def number(low=0.3, high=1.5):
        return round(rng.uniform(low, high), 3)

    def has(feature, chance):
        if found := rng.random() < chance:
            features.add(feature)
        return found

    names = list("ABCD"[: rng.randint(3, 4)])
    kinds = [(), (), ("amount",), ("substance",), ("substance", "amount")]
    species = {n: (rng.choice(["c", "v"]), number(), *rng.choice(kinds)) for n in names}
    parameters = {"k": number(), "g": number(), "u": 0, "w": 0}
    rules, rates, starts = {"u": "(A + 0.1) / (A + 1.1)"}, {"w": "B"}, {}
    reactions = [
        [{a: 1}, {b: 1}, f"q * {rng.choice(['k', 'g'])} * {a}", {"q": number()}]
        for a, b in zip(names, names[1:] + names[:1])
    ]
    events, algebraic, roots, submodels = [], {}, {}, {}
    level = (2, 4) if has("Level 2", 0.15) else (3, 2)
    is_level_3 = level[0] == 3

    def event(trigger, assignments, **options):
        usual = {"initial": rng.random() < 0.5, "in_turn": rng.random() < 0.3}
        events.append((trigger, assignments, usual | {"persistent": rng.random() < 0.7} | options))

    if has("functions", 0.7):
        reactions[1][2] += f" * ({rng.choice(SMOOTH)})"
        rates["w"] = rng.choice([x for x in STEPPED if is_level_3 or ", 1.5" not in x])
    if has("growing compartment", 0.3):
        rates["v"] = f"{number(0.05, 0.2)} * v"
    if has("event on a compartment", 0.3):
        event("time >= 3", {"v": f"{number()} * v"} | rng.choice([{}, {"B": "B + 0.5"}]))
    if has("computed stoichiometry", 0.5):
        formula = f"{number()} + 0.3 * sin(time)"
        reactions[0][1] = {"B": "n" if is_level_3 else formula}
        match rng.randrange(4) if is_level_3 else None:
            case 0:
                rules["n"] = formula
            case 1:
                starts["n"] = "k + 0.2"
            case 2:
                rates["n"] = "-0.1 * n"
            case 3:
                event("time > 2", {"n": "2 * n"})
    if is_level_3 and has("rateOf", 0.3):
        parameters["z"], rates["z"] = 0, f"rateOf({rng.choice(names)})^2 - z"
        for reaction in reactions:  # libRoadRunner cannot take local parameters under rateOf
            reaction[2] = reaction[2].replace("q *", f"{reaction.pop()['q']} *")
    if has("algebraic rule", 0.35):
        parameters["x"] = number()
        reactions[2][2] += " * (1 + x)"
        algebraic["x"], roots["x"] = rng.choice(
            [("g * x^2 + x - B", "(sqrt(1 + 4 * g * B) - 1) / (2 * g)"), ("B - 2 * x", "B / 2")]
        )
    if has("trigger on a state", 0.7):
        for name in rng.sample(names, rng.randint(1, 2)):
            limit = number(0.4, 1.0)
            trigger = rng.choice(
                [f"{name} < {limit}", f"{limit} >= {name} && time > 0.5", f"!({name} > {limit})"]
            )
            event(trigger, {name: f"{name} + {number()}"} | rng.choice([{}, {"k": "0.9 * k"}]))
        if algebraic:
            event(f"x > {number(0.3, 0.6)}", {"w": "w + 1"}, initial=True)
    if has("timed event", 0.5):
        event(rng.choice(["time >= 1", "1 < time", "time >= 0"]), {"C": f"{number()}", "w": "C"})
    if is_level_3 and has("priorities", 0.25):
        parameters["p"] = 1
        event("time >= 2", {"p": "p + 1", "w": "w + p"}, priority=rng.choice(["1", "10 * k"]))
        event("time >= 2 && p < 1.5", {"p": "3 * p"}, priority="2")
        event("p > 1.5", {"g": "g * p / 3"}, priority="1.5")
    if is_level_3 and has("comp", 0.25):
        part = {
            "species": {"S": ("d", 1, *species["C"][2:]), "P": ("d", 0.2)},
            "compartments": {"d": number()},
            "reactions": [({"S": 1}, {"P": 2}, f"{number(0.1, 0.4)} * S")],
            "events": [("P > 0.6", {"P": "0.1"})],
        }
        submodels["part"] = part, {"C": "S"}
    description = {
        "level": level, "species": species, "parameters": parameters, "reactions": reactions,
        "compartments": {"c": number(), "v": number()}, "rules": rules, "rates": rates,
        "starts": starts, "events": events, "algebraic": algebraic, "submodels": submodels,
        "constraints": ["A >= 0"] if has("constraint", 0.2) else [],
    }  # fmt: skip
    return description, roots, features


def by_roadrunner(text, selections):
    peer = roadrunner.RoadRunner(text)
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-11, 1e-13
    peer.integrator.maximum_num_steps = 1_000_000
    return np.array(peer.simulate(times=TIMES, selections=selections))


def errors(seed, folder):
    """The largest differences from libRoadRunner, on import and on export."""
    description, roots, _ = random_model(seed)
    names = [*description["species"], *description["parameters"], "v"]
    is_concentration = [n for n, own in description["species"].items() if "substance" not in own]
    closed = description | {"algebraic": {}, "rules": description["rules"] | roots}
    selections = [f"[{name}]" if name in is_concentration else name for name in names]
    expected = by_roadrunner(sbml_document(**closed), selections)

    def ours(path):
        model = hm.read_sbml(path)
        found, fixed = hm.simulate(model, times=TIMES), model.equations.fixed
        columns = [np.full(len(TIMES), fixed[n]) if n in fixed else found[n] for n in names]
        return model, np.column_stack(columns)

    (path := Path(folder) / "model.xml").write_text(sbml_document(**description))
    model, imported = ours(path)
    hm.write_sbml(model, path)
    is_implicit = model.equations.algebraic
    exported = ours(path)[1] if is_implicit else by_roadrunner(path.read_text(), names)
    size = np.abs(expected).max(axis=0) + 1e-3
    return [float((np.abs(found - expected) / size).max()) for found in (imported, exported)]


def error_with_doses(seed, folder):
    """The largest difference of an export from its text model, whose doses meet timed events."""
    rng = random.Random(seed)
    lines = ["A -> B : 0.3 * A", "B -> C : 0.2 * B", "A(0) = 4", "late = if(t > 1, 1, 0)"]
    for _ in range(rng.randint(1, 2)):
        amount = rng.choice(["10", "A + 1", "if(t > 1, 3, 7)"])
        lines.append(f"add {amount} to {rng.choice('AB')} at {rng.choice(['1', '0, 1', '1, 2'])}")
    for condition in rng.choices(CONDITIONS, k=rng.randint(1, 4)):
        name, other = rng.choices("ABC", k=2)
        lines.append(f"when {condition} then {name} = {name} / 2 + 0.1 * {other}")
    model = hm.Model.parse("\n".join(lines))
    found = hm.simulate(model, times=TIMES)
    hm.write_sbml(model, path := Path(folder) / "doses.xml")
    expected = np.column_stack([found[name] for name in "ABC"])
    return np.abs(by_roadrunner(path.read_text(), [*"ABC"]) - expected).max() / expected.max()


def main(first=0, count=100):
    counts, agreed, worst = Counter(), np.zeros(3, int), np.zeros(3)
    for seed in range(first, first + count):
        features = random_model(seed)[2]
        counts.update(features)
        try:
            with TemporaryDirectory() as folder:
                found = np.array([*errors(seed, folder), error_with_doses(seed, folder)])
        except (ValueError, RuntimeError) as error:
            print(f"{seed}: {type(error).__name__}: {error}", flush=True)
            continue
        agreed, worst = agreed + (found < TOLERANCE), np.maximum(worst, found)
        if not (found < TOLERANCE).all():
            print(f"{seed}: differs by {found}, with {sorted(features)}", flush=True)
    print(f"Of {count}, {agreed[0]} agree on import and {agreed[1]} on export.")
    print(f"Of as many text models with doses, {agreed[2]} agree on export. At worst {worst}.")
    print(", ".join(f"{feature} {n}" for feature, n in counts.most_common()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
