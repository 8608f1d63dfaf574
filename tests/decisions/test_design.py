import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import hybridmodels as hm

TIME = np.array([0.2, 0.4, 8, 10])


@pytest.fixture(scope="module")
def decay(fit):
    text = "A -> : k * c * A\nA(0) = 1\nc = 1\nfit k\nnoise A = normal(0.05)"
    return fit(text, time=TIME, A=np.exp(-0.5 * TIME))


def test_one_sample_of_a_decay_goes_at_its_lifetime(decay):
    [best] = hm.design(decay, experiments=1, samples=1).experiments
    assert best.times == approx([2.0], rel=0.1)
    old, new = (np.sum((t * np.exp(-0.5 * t) / 0.05) ** 2) for t in (TIME, np.array(best.times)))
    assert best.gain == approx(0.5 * np.log(1 + new / old))
    assert best.expected_se["k"] == approx((old + new) ** -0.5)


def test_starts_and_fixed_numbers_can_be_varied(decay):
    plan = hm.design(decay, {"A(0)": (1, 5), "c": [0.1, 1, 10], "time": [0.2]}, experiments=1)
    assert plan.to_dict()["experiments"][0]["inputs"] == {"A(0)": 5, "c": 10}


def test_a_line_is_sampled_at_both_ends(line):
    [best] = hm.design(line[0], {"time": (0, 9)}, experiments=1, samples=2).experiments
    assert best.times == [0, 9]


def test_a_new_experiment_pays_for_its_own_constant(fit):
    run, time = np.repeat([1, 2], 3), np.tile([0.0, 1, 2], 2)
    text = "y = a + b * t\nfit a per experiment, b\nnoise y = normal(0.1)"
    found = fit(text, experiment=run, time=time, y=run + time)
    [best] = hm.design(found, {"time": (0, 10)}, experiments=1, samples=2).experiments
    assert best.times == [0, 10]
    assert best.expected_se["b"] == approx(0.1 / np.sqrt(2 + 2 + 50), rel=1e-4)


def test_designed_experiments_beat_random_ones_in_a_python_model():
    def curve(k, energy, kelvin, t, xp=np):
        return xp.exp(-k * xp.exp(energy * (1 - 325 / kelvin)) * t)

    model = hm.Model(
        {"k": hm.Parameter(0.3, (0, None)), "E": hm.Parameter(20.0, (0, None))},
        lambda p, ts, inputs, *_: curve(p["k"](), p["E"](), inputs["T"], ts, jnp),
        ("A",), noise=0.03,
    )  # fmt: skip
    pilot = pd.DataFrame({"time": [1.0, 3, 6, 20], "T": 325.0})
    plan = hm.design(
        hm.fit(model, pilot.assign(A=curve(0.3, 20, 325, pilot.time))), {"T": (300, 350)}
    )
    assert plan.se["E"] is None and plan.experiments[0].expected_se["E"] > 0

    def volume(runs):
        kelvin = np.repeat([325, *(run[0] for run in runs)], 4)
        t, h = np.concatenate([pilot.time, *(run[1] for run in runs)]), 1e-20j
        x = np.imag([curve(0.3 + h, 20, kelvin, t), curve(0.3, 20 + h, kelvin, t)]) * 1e20
        return 1 / np.linalg.det(x @ x.T)

    rng = np.random.default_rng(0)
    random = [
        volume([(rng.uniform(300, 350), rng.uniform(0, 20, 4)) for _ in "123"]) for _ in range(99)
    ]
    assert volume([(e.inputs["T"], e.times) for e in plan.experiments]) < 0.5 * np.median(random)


def test_it_says_when_nothing_in_reach_helps(fit):
    text = "A = exp(-k * t)\nfit k1 = 1, k2 = 1\nk = k1 * k2"
    plan = hm.design(fit(text, time=TIME, A=np.exp(-0.5 * TIME) + 0.01))
    assert "identifies k1, k2" in plan.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"T": (1, 2)}}, "'T' cannot be varied"),
        ({"vary": {"k": (1, 2)}}, "'k' cannot be varied"),
        ({"vary": {"A": (1, 2)}}, r"vary 'A\(0\)'"),
        ({"vary": {"c": (2, 1)}}, "lower end"),
        ({"vary": {"c": (1, np.inf)}}, "finite"),
        ({"vary": {"time": (-1, 1)}}, "negative"),
        ({"about": "q"}, "Choose from k"),
        ({"samples": 500}, "too few"),
        ({"like": "other"}, "no experiment"),
    ],
)
def test_refusals(decay, options, message):
    with pytest.raises(ValueError, match=message):
        hm.design(decay, **options)
