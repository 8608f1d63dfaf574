"""Random models, each with a true and a false claim, for the study in `proof_study.py`.

Every model is written twice: as text, and as a closed form or a NumPy function that SciPy solves.
The truth of a claim comes from how the model was built or from that solution, never from
hybridmodels.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import equinox as eqx
import numpy as np
from scipy.integrate import odeint
from scipy.special import erf, wrightomega

import hybridmodels as hm
from hybridmodels.predictors.kinetic import z_at

END = 3000.0


class Claim(NamedTuple):
    """`margin(states)` is negative in each row where the claim fails."""

    text: str
    true: bool
    sort: str
    margin: Callable[[np.ndarray], np.ndarray]


@dataclass
class Case:
    family: str
    names: list[str]
    lines: list[str]
    start: np.ndarray
    rates: Callable[[np.ndarray, dict[str, float]], np.ndarray] | None
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of fitted constants
    doses: list[tuple[float, int, float]] = field(default_factory=list)  # time, state, amount
    dt: float | None = None
    masses: np.ndarray | None = None  # if they are conserved
    changes: np.ndarray | None = None  # of a mass-action network
    exact: Callable[[np.ndarray], np.ndarray] | None = None  # a closed form, in place of a solve
    features: np.ndarray = field(default_factory=lambda: np.zeros(0))  # times that must be seen
    predictors: dict = field(default_factory=dict)
    claims: list[Claim] | None = None  # if the family brings its own
    step: float | None = None  # of Euler and Maruyama, if there is noise

    @property
    def text(self) -> str:
        starts = [f"{name}(0) = {x}" for name, x in zip(self.names, self.start)]
        fitted = [f"fit {name} in [{lo}, {hi}]" for name, (lo, hi) in self.ranges.items()]
        doses = [f"add {amount} to {self.names[i]} at {time}" for time, i, amount in self.doses]
        return "\n".join([*self.lines, *starts, *fitted, *doses])

    def solve(self, values: dict[str, float], end: float = END) -> np.ndarray:
        """A row for each of many times. The last is at `end`, before any dose then."""
        if self.exact:
            times = np.union1d(
                np.geomspace(1e-7, 1, 2500) * end, self.features[self.features < end]
            )
            return self.exact(np.append(0, times))
        rows = [self.start]
        if self.dt:
            for _ in range(min(round(end / self.dt), 20_000)):
                rows.append(rows[-1] + self.dt * self.rates(rows[-1], values))
            return np.array(rows)
        now, y = 0.0, self.start
        for time, i, amount in [*sorted(d for d in self.doses if d[0] < end), (end, 0, 0.0)]:
            if time > now:
                times = np.append(0, np.geomspace(1e-7, 1, 2500)) * (time - now)
                y = odeint(
                    lambda y, t: self.rates(y, values),
                    y,
                    times,
                    rtol=1e-11,
                    atol=1e-14,
                    mxstep=9000,
                )
                rows, now, y = [*rows, *y], time, y[-1]
            y = y + amount * np.eye(len(y))[i]
        return np.array(rows)

    @cached_property
    def solutions(self) -> list[np.ndarray]:
        """One, or with fitted constants six, from corners and the inside of their ranges."""
        rng, found = np.random.default_rng(0), []
        for i in range(6 if self.ranges else 1):
            pick = rng.choice if i % 2 else lambda ends: rng.uniform(*ends)
            found.append(self.solve({name: pick(ends) for name, ends in self.ranges.items()}))
        return found


def _number(rng, lo, hi):
    return float(f"{np.exp(rng.uniform(np.log(lo), np.log(hi))):.2g}")


def _balanced(rng, masses):
    """Reactants and products of equal mass."""
    while True:
        left, right = (
            np.bincount(rng.integers(len(masses), size=rng.integers(1, 3)), minlength=len(masses))
            for _ in range(2)
        )
        if left @ masses == right @ masses and (left != right).any():
            return left, right


def network(rng, family, size=None, count=None):
    size = size or int(rng.integers(3, 7))
    names, masses = [f"X{i}" for i in range(size)], np.append([1, 2], rng.integers(1, 4, size - 2))
    pairs = [_balanced(rng, masses) for _ in range(count or rng.integers(2, 7))]
    if family == "open network":
        none, unit = np.zeros(size, int), np.eye(size, dtype=int)
        pairs += [(none, unit[rng.integers(size)]), *((row, none) for row in unit)]
    left, right = map(np.array, zip(*pairs))
    k = np.array([_number(rng, 0.1, 3) for _ in pairs])
    half = np.array([_number(rng, 0.2, 3) for _ in pairs])
    lines, ranges, saturating = [], {}, family == "saturating network"
    for j, (a, b) in enumerate(pairs):
        sides = (" + ".join(f"{n} {name}" for name, n in zip(names, side) if n) for side in (a, b))
        terms = [f"{name}^{n}" for name, n in zip(names, a) if n]
        if saturating:
            terms = [f"{term} / ({half[j]} + {term})" for term in terms]
        if family == "network with ranges":
            ranges[f"k{j}"] = k[j], 2 * k[j]
        lines.append(
            " -> ".join(sides) + " : " + " * ".join([f"k{j}" if ranges else f"{k[j]}", *terms])
        )

    lines += [f"{name}' = 0" for name, used in zip(names, (left + right).any(0)) if not used]

    def rates(y, values):
        terms = y**left
        terms = np.where(left, terms / (half[:, None] + terms), 1) if saturating else terms
        return ((list(values.values()) if values else k) * terms.prod(1)) @ (right - left)

    start = np.array([_number(rng, 0.2, 2) * (rng.random() < 0.8) for _ in names])
    case = Case(family, names, lines, start, rates, ranges)
    case.masses = None if family == "open network" else masses
    case.changes = None if saturating else right - left
    if family == "discrete network":
        case.dt, case.changes = float(rng.choice([0.01, 0.02, 0.05])), None
    return case


def compartments(rng, family):
    ka, ke, out, back = (_number(rng, 0.1, 2) for _ in range(4))
    lines = [f"gut -> blood : {ka} * gut", f"blood -> : {ke} * blood"]
    lines.append(f"blood <-> tissue : {out} * blood - {back} * tissue")
    matrix = np.array([[-ka, 0, 0], [ka, -ke - out, back], [0, out, -back]])
    doses = [(_number(rng, 0.5, 30), int(rng.integers(2)), _number(rng, 1, 20)) for _ in range(3)]
    names = ["gut", "blood", "tissue"]
    return Case(family, names, lines, np.array([1.0, 0, 0]), lambda y, _: matrix @ y, doses=doses)


def equations(rng, family):
    a, b, c, d = (_number(rng, 0.3, 2) for _ in range(4))
    text, rates = [
        (
            f"x' = {a} * x * (1 - x / {b} - {c} * y)\ny' = {d} * y * (1 - y - {a} * x)",
            lambda x, y: (a * x * (1 - x / b - c * y), d * y * (1 - y - a * x)),
        ),
        (
            f"x' = y\ny' = -{a} * x - {b} * y - {c} * x^3",
            lambda x, y: (y, -a * x - b * y - c * x**3),
        ),
        (
            f"x' = {a} / (1 + y^2) - {b} * x\ny' = {c} / (1 + x^2) - {d} * y",
            lambda x, y: (a / (1 + y**2) - b * x, c / (1 + x**2) - d * y),
        ),
        (
            f"x' = {a} * tanh(y) - {b} * x\ny' = {c} * exp(-x) - {d} * y",
            lambda x, y: (a * np.tanh(y) - b * x, c * np.exp(-x) - d * y),
        ),
        (
            f"x' = y\ny' = -{a} * sin(x) - {b} * y",
            lambda x, y: (y, -a * np.sin(x) - b * y),
        ),
    ][rng.integers(5)]
    start = np.array([_number(rng, 0.1, 2), _number(rng, 0.1, 2)])
    return Case(family, ["x", "y"], [text], start, lambda y, _: np.array(rates(*y)))


def pole(rng, family):
    """Michaelis-Menten to depletion, with its pole at S = -K just below 0."""
    v, half, start = _number(rng, 0.2, 5), _number(rng, 1e-10, 1e-2), _number(rng, 1, 100)

    def exact(t):
        left = half * wrightomega(np.log(start / half) + (start - v * t) / half)
        return np.column_stack([left, start - left])

    lines = [f"S -> P : {v} * S / ({half} + S)"]
    return Case(family, ["S", "P"], lines, np.array([start, 0]), None, exact=exact)


def window(rng, family):
    """A conversion that runs only in a narrow window of time, or of a rising temperature."""
    centre, area = _number(rng, 5, 200), _number(rng, 0.3, 3)
    width = float(f"{centre * _number(rng, 1e-5, 0.1):.2g}")
    shape, integral = [
        ("exp(-{}^2)", lambda z: np.sqrt(np.pi) / 2 * erf(z)),
        ("max(0, 1 - {}^2)", lambda z: z.clip(-1, 1) - z.clip(-1, 1) ** 3 / 3),
        ("if(abs({}) < 1, 1, 0)", lambda z: z.clip(-1, 1)),
        ("1 / (1 + {}^2)", np.arctan),
    ][rng.integers(4)]
    clock = rng.choice(["t", "T - 300"])
    rate = shape.format(f"(({clock} - {centre}) / {width})")
    lines = [f"A -> B : {area} / {width} * {rate} * A", "T' = 1", "T(0) = 300"]

    def exact(t):
        z = (t - centre) / width
        left = np.exp(-area * (integral(z) - integral(np.array(-centre / width))))
        return np.column_stack([left, 1 - left])

    features = centre + width * np.linspace(-5, 5, 101)
    case = Case(family, ["A", "B"], lines, np.array([1.0, 0]), None, exact=exact, features=features)
    # A solve that jumps the window leaves A at 1, and so breaks the true claim. A only falls.
    late = f" for t in [{2 * centre}, {4 * centre}]"
    [level] = exact(np.array([2 * centre]))[:, 0]
    above, below = (float(f"{level * x:.6g}") for x in (1.02, rng.uniform(1.02, 1.2)))
    case.claims = [
        Claim(
            f"A <= {above}{late}", True, "course", lambda y: above - np.minimum(y[..., 0], level)
        ),
        Claim(f"A >= {below}", False, "course", lambda y: y[..., 0] - below),
    ]
    return case


def learned(rng, family):
    """A random network, frozen as after a fit, for the rate constant of the first of two steps."""
    top, second, start = _number(rng, 1, 4), _number(rng, 0.1, 1), _number(rng, 0.5, 5)
    net = hm.MLPPredictor(1, 1, 8, 1, key=int(rng.integers(2**31)))
    (w1, w2), (b1, b2) = (3 * net.weights[0], 10 * net.weights[1]), net.biases
    net = eqx.tree_at(lambda n: n.weights, net, (w1, w2))
    rate = hm.BoundedPredictor(net, "A", (0, start), hm.BoundScaler((0.1, top)))

    def rates(y, _):
        z = w2 @ np.tanh(w1[:, 0] * (y[0] / start - 0.5) + b1) + b2
        first = (0.1 + (top - 0.1) / (1 + np.exp(-z[0]))) * y[0]
        return np.array([-first, first - second * y[1]])

    lines = ["A' = -r * A", f"B' = r * A - {second} * B", f"learn r(A) in [0.1, {top}]"]
    frozen = {"r": hm.freeze(rate)}
    return Case(family, ["A", "B"], lines, np.array([start, 0]), rates, predictors=frozen)


def kinetic(rng, family):
    """A kinetic rate with random weights, frozen as after a fit, that vanishes with its reactants.

    The truth is the predictor's own formula in NumPy, which shares no code with its enclosures.
    """
    second, start = _number(rng, 0.1, 1), np.array([_number(rng, 0.5, 5), 0])
    count, is_reaction = rng.integers(1, 3), rng.random() < 0.5
    keys = ["A", "B"][:count]
    inner = hm.KineticPredictor(len(keys), increasing=keys[: rng.integers(2)])
    rate = hm.BoundedPredictor(
        inner, keys, (0, start[0]), hm.BoundScaler((0, None)), vanishes_with="A"
    )
    inner, basis = rate.inner, rate.inner.basis
    weights = inner.weights + _number(rng, 0.02, 0.2) * rng.normal(size=inner.weights.shape)
    rate = eqx.tree_at(lambda r: r.inner.weights, rate, weights)

    def rates(y, _):
        z = z_at(inner.trends, basis, weights[0], basis.coordinate(y[:count]))
        first = np.exp(z) * max(y[0], 0) / (max(y[0], 0) + basis.offset[0])
        return np.array([-first, first - second * y[1]])

    lines = ["A' = -r", f"B' = r - {second} * B"]
    lines = ["A -> B : r", f"B -> : {second} * B"] if is_reaction else lines
    lines.append(f"learn r({', '.join(keys)})")
    return Case(family, ["A", "B"], lines, start, rates, predictors={"r": hm.freeze(rate)})


def diffusion(rng, family):
    """Noise that vanishes at 0, or a drift that repels from it. Euler's steps cross it anyway.

    Paths come as near to 0 as one likes, so any limit above it is false.
    """
    a, b, start = (_number(rng, 0.3, 1) for _ in range(3))
    drift, noise = [
        (f"-{a} * x", f"{b} * sqrt(x)"),  # Feller's branching
        (f"{a} * (0.2 - x)", f"{b} * sqrt(x)"),  # Cox, Ingersoll and Ross
        (f"{a} * (0.5 - x)", f"{b} * sqrt(x * (1 - x))"),  # Wright and Fisher
        (f"-{a} * x", f"{2 * b} * x"),  # geometric Brownian motion
        (
            f"{b}^2 / x - {a} * x",
            f"{b}",
        ),  # the radius of Ornstein and Uhlenbeck in three dimensions
    ][rng.integers(5)]
    lines, limit = [f"x' = {drift}", f"diffusion x = {noise}"], round(0.45 * start, 3)
    case = Case(family, ["x"], lines, np.array([0.9 * start]), None, step=_number(rng, 0.01, 0.2))
    case.claims = [
        Claim("x >= 0", True, "course", lambda y: y[..., 0]),
        Claim(f"x >= {limit}", False, "course", lambda y: y[..., 0] - limit),
    ]
    return case


FAMILIES = {
    "closed network": network,
    "open network": network,
    "saturating network": network,
    "network with ranges": network,
    "discrete network": network,
    "doses": compartments,
    "equations": equations,
    "pole": pole,
    "window": window,
    "learned rate": learned,
    "diffusion": diffusion,
}
ON_REQUEST = {"kinetic rate": kinetic}


def _sum(case, weights):
    return " + ".join(f"{w} * {name}" for name, w in zip(case.names, weights) if w)


def _on_mass(rng, case, true):
    """The total mass is conserved, so no part of it exceeds the whole."""
    masses, total = case.masses, round(float(case.masses @ case.start), 9)
    if true and not case.dt and rng.random() < 0.6:
        part = masses * (np.arange(len(masses)) != rng.integers(len(masses)))
        return Claim(f"{_sum(case, part)} <= {total}", True, "mass", lambda y: total - y @ part)
    total = total if true else round(total + 10.0 ** -rng.integers(1, 5), 9)
    return Claim(
        f"{_sum(case, masses)} == {total}", true, "mass", lambda y: -abs(y @ masses - total)
    )


def _on_the_course(rng, case, true):
    """A limit that is 2% to 100% of the swing beyond the peak, or half as much short of it."""
    for _ in range(20):
        i, j = rng.choice(len(case.names), 2, replace=False)
        a, b = case.names[i], case.names[j]
        text, value = [
            (a, lambda y, i=i: y[..., i]),
            (f"{a} + {b}", lambda y, i=i, j=j: y[..., i] + y[..., j]),
            (f"{a} - {b}", lambda y, i=i, j=j: y[..., i] - y[..., j]),
            (f"{a} * {b}", lambda y, i=i, j=j: y[..., i] * y[..., j]),
        ][rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])]
        sign = 1 if rng.random() < 0.7 else -1
        course = sign * value(np.concatenate(case.solutions))
        if (swing := np.ptp(course)) > 0.01:
            gap = swing * np.exp(rng.uniform(np.log(0.02), 0))
            limit = float(f"{course.max() + (gap if true else -gap / 2):.6g}")
            claim = f"{text} {'<=' if sign > 0 else '>='} {sign * limit}"
            return Claim(claim, true, "course", lambda y, v=value, s=sign, m=limit: m - s * v(y))
    return None


def draw(seed, family=None):
    """A model and its two claims. Unless a family is given, the `FAMILIES` take turns."""
    rng = np.random.default_rng(seed)
    family = family or list(FAMILIES)[seed % len(FAMILIES)]
    while True:
        case = (FAMILIES | ON_REQUEST)[family](rng, family)
        if case.claims:
            return case, case.claims
        with np.errstate(all="ignore"):
            rows = case.solutions[0]
        # A solution must have all but settled for its peak to be the peak for all time.
        fastest = {name: hi for name, (_, hi) in case.ranges.items()}
        speed = 0 if case.exact else np.abs(case.rates(rows[-1], fastest)).max()
        if not (speed < 1e-6 or (case.ranges and np.isfinite(speed))):
            continue
        claims = []
        for true in (True, False):
            # Six solutions show that a limit can be broken, but not that it never is.
            by_mass = case.masses is not None and (rng.random() < 0.3 or (true and case.ranges))
            claims.append((_on_mass if by_mass else _on_the_course)(rng, case, true))
        if all(claims):
            return case, claims
