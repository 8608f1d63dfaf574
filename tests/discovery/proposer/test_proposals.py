"""`discover` with the proposer, on systems with closed forms."""

import numpy as np
import pytest

import hybridmodels as hm

TIME = np.linspace(0, 8, 40)


def table(runs, noise=0.005):
    rng = np.random.default_rng(0)
    columns = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    return {
        "experiment": np.repeat(np.arange(len(runs)), len(TIME)),
        "time": np.tile(TIME, len(runs)),
        **{name: x * rng.normal(1, noise, len(x)) for name, x in columns.items()},
    }


def first(data, method="proposer", **options):
    best = hm.discover(data, method=method, budget=600, **options).to_dict()["candidates"][0]
    return best["expressions"], sorted(c["value"] for c in best["constants"].values())


@pytest.mark.parametrize("unit", [1.0, 1e-6])
def test_logistic_growth_in_any_unit(unit):
    runs = [{"N": unit * 5 / (1 + (5 / n - 1) * np.exp(-0.9 * TIME))} for n in (0.2, 2, 8)]
    expressions, constants = first(table(runs))
    assert expressions == {"N": "k1 * N - k2 * N^2"}
    assert constants == pytest.approx(sorted([0.9, 0.18 / unit]), rel=0.02)


def test_a_damped_spring():
    runs = [{"x": np.exp(-0.2 * TIME) * np.cos(2 * TIME + phase)} for phase in (0, 2)]
    expressions, constants = first(table(runs), order=2)
    assert expressions == {"x''": "-k1 * x - k2 * x'"}
    assert constants == pytest.approx([0.4, 4.04], rel=0.02)


def test_reactions_get_their_stoichiometry():
    def chain(a, b):
        fast, slow = np.exp(-0.7 * TIME), np.exp(-0.2 * TIME)
        middle = b * slow + a * 0.7 / 0.5 * (slow - fast)
        return {"A": a * fast, "B": middle, "C": 0.1 + a + b - a * fast - middle}

    data = table([chain(1, 0.1), chain(2, 1), chain(0.5, 2)])
    best = hm.discover(data, reactions=True, method="proposer", budget=600).best
    assert sorted(line.split(" :")[0] for line in best.model.splitlines() if "->" in line) == [
        "A -> B",
        "B -> C",
    ]
    assert sorted(c.value for c in best.constants.values()) == pytest.approx([0.2, 0.7], rel=0.02)


@pytest.mark.parametrize("method", ["proposer", "both"])
def test_a_form_that_the_search_does_not_have(method):
    x = np.linspace(-3, 3, 80)
    y = 2 * np.exp(-0.8 * x**2) + np.random.default_rng(0).normal(0, 0.005, len(x))
    expressions, constants = first({"x": x, "y": y}, method, order=0)
    assert "exp(-" in expressions["y"] and "x^2" in expressions["y"]
    assert constants == pytest.approx([0.8, 2], rel=0.01)


def test_noise_gives_nothing():
    data = table([{"x": np.ones(len(TIME))}] * 2, noise=0.05)
    assert hm.discover(data, method="proposer", budget=600).best is None


def test_what_the_proposer_cannot_do_is_refused_with_the_cure(tmp_path):
    wide = table([{name: np.exp(-0.1 * i * TIME) for i, name in enumerate("ABCDEFG", 1)}])
    with pytest.raises(ValueError, match=r"6 variables at most.*method search"):
        hm.discover(wide, reactions=True, method="proposer")
    narrow = table([{"x": np.exp(-TIME)}])
    with pytest.raises(ValueError, match="With a model, use the search"):
        hm.discover(narrow, hm.Model.parse("x' = -r\nlearn r(x)"), method="proposer")
    np.savez(tmp_path / "other.npz", x=np.ones(3))
    np.savez(tmp_path / "pickled.npz", vocabulary=np.array([{}], object))
    (tmp_path / "text.npz").write_text("time,x\n")
    (tmp_path / "empty.npz").touch()
    for file in tmp_path.iterdir():
        with pytest.raises(ValueError, match="holds no weights of the proposer"):
            hm.discover(narrow, method="proposer", weights=file)
