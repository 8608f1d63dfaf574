"""How time and memory grow with the size of a problem. Each case is a process of its own.

The first fit includes compilation; the second does not. Both include standard errors.
"""

import json
import sys
import time

import numpy as np
from timing import process

CASES = [
    ("experiments", 100, 1000),
    ("local", 100, 1000),
    ("rows", 100_000, 1_000_000),
    ("species", 10, 100),
]


def two_steps(count, rows, local):
    """A -> B -> nothing, from a different amount in each experiment."""
    rng, t = np.random.default_rng(0), np.tile(np.linspace(0.2, 10, rows), count)
    start = np.repeat(rng.uniform(1, 3, count), rows)
    a = start * np.exp(-0.7 * t)
    b = 0.7 / 0.5 * (start * np.exp(-0.2 * t) - a)
    data = {"experiment": np.repeat(np.arange(count), rows), "time": t}
    data |= {"A": rng.normal(a, 0.02), "B": rng.normal(b, 0.02)} | ({} if local else {"a": start})
    text = "A -> B : k * A\nB -> : d * B\nA(0) = a\nfit k, d" + ", a per experiment" * local
    return text, data, {"k": 0.7, "d": 0.2}


def chain(count):
    """Each species turns into the next, with a constant of its own."""
    from scipy.linalg import expm

    rng, t = np.random.default_rng(0), np.linspace(0.2, 6, 20)
    k, start = rng.uniform(0.3, 3, count - 1), rng.uniform(0.5, 2, count).round(2)
    matrix = np.diag(np.append(-k, 0)) + np.diag(k, -1)
    table = rng.normal([expm(matrix * time) @ start for time in t], 0.005)
    lines = [f"x{i} -> x{i + 1}" for i in range(count - 1)]
    lines += [f"x{i}(0) = {value}" for i, value in enumerate(start)]
    truth = {f"k_{i + 1}": value for i, value in enumerate(k)}
    return "\n".join(lines), {"time": t} | {f"x{i}": x for i, x in enumerate(table.T)}, truth


def run(kind, size):
    import hybridmodels as hm

    if kind == "species":
        text, data, truth = chain(size)
    else:
        shape = (size // 1000, 1000) if kind == "rows" else (size, 20)
        text, data, truth = two_steps(*shape, local=kind == "local")
    model, data, seconds = hm.Model.parse(text), hm.read_data(data), []
    for _ in range(2):
        start = time.perf_counter()
        result = hm.fit(model, data, starts=None if "--default" in sys.argv else 1).to_dict()
        seconds.append(time.perf_counter() - start)
    found = {name: result["parameters"][name]["value"] for name in truth}
    assert result["status"] == "converged" and np.allclose(
        [*found.values()], [*truth.values()], 0.1
    )
    print(json.dumps(seconds))


if len(sys.argv) > 2:
    run(sys.argv[1], int(sys.argv[2]))
else:
    for kind, *sizes in CASES:
        for size in sizes:
            done = process(sys.executable, __file__, kind, size, *sys.argv[1:])
            first, second = json.loads(done.output)
            print(
                f"{kind} {size}: {first:.2f} s, then {second:.3f} s; {done.megabytes:.0f} MB",
                flush=True,
            )
