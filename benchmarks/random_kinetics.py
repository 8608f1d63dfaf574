"""Random reaction networks with noisy measurements, to score discovery on.

Even seeds are mass action. In odd seeds one rate, or sometimes two, saturates or is inhibited.
The seeds in `HELD_OUT` are for reported figures only: tune on others.
"""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp

HELD_OUT = range(1000, 1100)
TIMES = np.linspace(0, 10, 30)
EXPERIMENTS, NOISE = 5, 0.02

# Reactants and products as places in a shuffled list of species, and how often each is drawn.
PATTERNS = [
    ((0,), (1,), 0.35),
    ((0, 1), (2,), 0.2),
    ((0, 0), (1,), 0.1),
    ((0,), (1, 2), 0.1),
    ((0,), (), 0.15),
    ((0, 1), (1, 1), 0.1),
]


@dataclass(frozen=True)
class Reaction:
    """Its rate is `k * prod(x**orders) / (1 + sum((x[i] / K)**p for i, p, K in below))`."""

    change: tuple[int, ...]
    orders: tuple[int, ...]
    k: float
    below: tuple[tuple[int, int, float], ...] = ()

    def rate(self, x):
        denominator = 1 + sum((x[i] / constant) ** power for i, power, constant in self.below)
        return self.k * np.prod([v**order for v, order in zip(x, self.orders)], 0) / denominator


@dataclass(frozen=True)
class Network:
    names: tuple[str, ...]
    reactions: tuple[Reaction, ...]
    starts: np.ndarray  # one row for each experiment, and a last one that is never measured

    def solve(self, start):
        def field(t, x):
            return sum(np.array(r.change) * r.rate(x) for r in self.reactions)

        return solve_ivp(field, (0, TIMES[-1]), start, "LSODA", TIMES, rtol=1e-10, atol=1e-12).y.T

    def structure(self):
        """For each species, the powers above and below the line in each term of its equation."""
        size = len(self.names)

        def shape(reaction):
            below = {tuple(p * (j == i) for j in range(size)) for i, p, _ in reaction.below}
            return reaction.orders, frozenset({(0,) * size, *below})

        return [{shape(r) for r in self.reactions if r.change[i]} for i in range(size)]


def _log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _reaction(rng, size, saturating):
    patterns = [p for p in PATTERNS if max(p[0] + p[1]) < size]
    odds = np.array([p[2] for p in patterns])
    left, right, _ = patterns[rng.choice(len(patterns), p=odds / odds.sum())]
    species = rng.permutation(size)
    orders = np.bincount(species[list(left)], minlength=size)
    change = np.bincount(species[list(right)], minlength=size) - orders
    k, below = _log_uniform(rng, 0.1, 1.0), []
    if saturating:
        substrate, other = int(species[0]), int(rng.choice(species[1:]))
        below = [
            [(substrate, 1)],  # Michaelis-Menten
            [(substrate, 2)],  # Hill
            [(other, 1)],  # inhibition
            [(substrate, 1), (other, 1)],  # competitive inhibition, or Langmuir-Hinshelwood
            [(substrate, 1), (substrate, 2)],  # substrate inhibition
        ][rng.choice(5, p=[0.35, 0.15, 0.25, 0.15, 0.1])]
        if below == [(substrate, 2)]:
            orders[substrate] = 2
        below = [(i, power, _log_uniform(rng, 0.3, 1.5)) for i, power in below]
        k *= 1 + sum(constant**-power for _, power, constant in below)  # as fast at x = 1
    return Reaction(tuple(change.tolist()), tuple(orders.tolist()), k, tuple(below))


def generate(seed):
    """A network of 2 to 4 species and 2 to 4 reactions, and its measurements, run by run."""
    rng = np.random.default_rng([seed, 2718])
    size = int(rng.choice([2, 3, 4], p=[0.2, 0.4, 0.4]))
    count = int(rng.integers(max(2, size - 1), min(size + 1, 4) + 1))
    saturating = seed % 2 * (1 + (rng.random() < 0.3))
    while True:
        reactions = tuple(_reaction(rng, size, i < saturating) for i in range(count))
        distinct = min(len({r.orders for r in reactions}), len({r.change for r in reactions}))
        if distinct < count or not np.any([r.change for r in reactions], axis=0).all():
            continue
        starts = rng.uniform(0.2, 2.0, (EXPERIMENTS + 1, size))
        network = Network(tuple("ABCD"[:size]), reactions, starts)
        clean = np.array([network.solve(start) for start in starts[:EXPERIMENTS]])
        flux = [r.rate(clean.T).mean() for r in reactions]
        # Nothing explodes, and every reaction leaves a mark on the data.
        if clean.max() < 20 and min(flux) > 0.05 * max(flux):
            return network, clean * (1 + NOISE * rng.standard_normal(clean.shape))
