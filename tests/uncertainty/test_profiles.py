import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import hybridmodels as hm
from hybridmodels.uncertainty.profiles import profiles


@pytest.mark.parametrize("bounds", ["[1e-4, 50]", "[2, 1e6]", "[0, inf]"])
def test_an_open_end_stays_open(fit, bounds):
    text = f"A = exp(-k * t)\nfit k in {bounds}\nnoise A = normal(0.02)"
    found = fit(text, time=[1, 2, 3], A=[0.02, 0, 0])
    for each in (found, found.profile()):  # the default interval must not close it either
        k = each.to_dict()["parameters"]["k"]
        assert k["value"] == approx(3.9128, abs=1e-4)
        assert k["ci95"] == [approx(2.8294, abs=1e-4), None]
    assert "2.83 to open" in str(found)


def test_a_rising_profile_ends_on_its_bound(fit):
    text = "y = c\nfit c in [0.9, 2]\nnoise y = normal(0.1)"
    found = fit(text, time=[1], y=[1.0]).profile()
    assert found.profiles["c"].ci95 == approx((0.9, 1.196), abs=1e-3)


def test_a_profile_that_uses_up_its_budget_fails_and_claims_no_end(line):
    [profile] = profiles(line[0].covariance, {"a": 0}, budget=1).values()
    assert profile.failed and profile.ci95 == (None, None)


def test_a_straight_line_gives_the_t_interval(line):
    fit, x, best, variance = line
    se = np.sqrt(variance * np.linalg.inv(x.T @ x).diagonal())
    profiles = fit.profile().profiles
    assert list(profiles) == ["a", "b", "end"]
    of_end = np.sqrt(variance * x[-1] @ np.linalg.inv(x.T @ x) @ x[-1])
    for profile, value, error in zip(profiles.values(), [*best, x[-1] @ best], [*se, of_end]):
        assert profile.ci95 == approx(stats.t.interval(0.95, 8, value, error), rel=1e-4)


def test_a_skewed_profile_matches_the_exact_one(fit):
    time = np.array([1.0, 2, 3, 5, 7, 10])
    y = np.array([100.0, 155, 150, 190, 215, 220])

    def squares(k):
        shape = 1 - np.exp(-k * time)
        return y @ y - (shape @ y) ** 2 / (shape @ shape)

    best = optimize.minimize_scalar(squares, bounds=(0.1, 2))
    level = best.fun * (1 + stats.f.ppf(0.95, 1, 4) / 4)
    ends = [optimize.brentq(lambda k: squares(k) - level, best.x, far) for far in (0.01, 5)]
    found = fit("y = a * (1 - exp(-k * t))\nfit a, k", time=time, y=y).profile("k")
    assert found.uncertainty.parameters["k"].ci95 == approx(ends, rel=1e-3)


def test_a_flat_valley_is_followed_to_the_end(fit):
    time = np.arange(1.0, 9)
    text = "A = exp(-k * t)\nfit k1 = 1, k2 = 1\nk = k1 * k2"
    found = fit(text, time=time, A=np.exp(-0.5 * time) + 0.01 * (-1) ** time).profile()
    factors = found.profiles["k1"], found.profiles["k2"]
    assert [profile.ci95[1] for profile in factors] == [None, None]
    assert not any(profile.ci95[0] for profile in factors)
    assert found.uncertainty.derived["k"].identifiable


def test_profiles_and_resamples_compile_nothing_and_are_saved(line, tmp_path):
    fit = line[0]
    before = set(fit.model.compiled.programs)
    found = fit.profile("a").bootstrap(20)
    assert set(fit.model.compiled.programs) == before
    assert [e.method for e in found.uncertainty.parameters.values()][:2] == ["profile", "bootstrap"]
    found.write(tmp_path)
    assert (tmp_path / "profiles.png").exists()
    loaded = hm.load(tmp_path / "fit.hmfit")
    for name in "ab":
        assert loaded.uncertainty.parameters[name].ci95 == found.uncertainty.parameters[name].ci95


def test_an_unknown_name_is_refused(line):
    with pytest.raises(ValueError, match="Choose from a, b"):
        line[0].profile("c")


def test_the_band_of_a_line_is_the_textbook_one(line):
    fit, x, best, variance = line
    rows = np.array([[1, 30], [1, 4.5], [1, 0]])
    se = np.sqrt(variance * np.einsum("ij,jk,ik->i", rows, np.linalg.inv(x.T @ x), rows))
    band = fit.band("y", times=rows[:, 1])
    assert np.array(band[1:]) == approx(np.array(stats.t.interval(0.95, 8, rows @ best, se)))


def test_where_runs_differ_one_column_s_noise_does_not_flatten_a_profile():
    """Each run has its own slope of y. For a linear model the profile is the Wald interval."""
    run, time = np.repeat(np.arange(4), 20), np.tile(np.arange(1.0, 21), 4)
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 80))
    slopes = np.array([0.8, 0.95, 1.05, 1.2])
    data = {"experiment": run, "time": time, "y": slopes[run] * time + noise[0]}
    model = hm.Model.parse("y = a * t\nz = b * t\nfit a = 1 in [-inf, inf], b = 1")
    fit = hm.fit(model, data | {"z": time + noise[1]}, profile=True)
    half_width = stats.t.ppf(0.975, 3) * slopes.std(ddof=1) / 2
    found = fit.to_dict()["parameters"]["a"]["ci95"]
    assert found == pytest.approx([1 - half_width, 1 + half_width], abs=0.02)
