"""Constants per label and random effects, against the exact theory of balanced studies."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app
from hybridmodels.equations import parse

LEVEL = "y = m + 0*t\nfit m in [-inf, inf]\n"
RUNS, READINGS = 8, 5


def levels(sd=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return 10 + sd * rng.normal(size=(RUNS, 1)) + 0.5 * rng.normal(size=(RUNS, READINGS))


def table(y, **columns):
    runs = np.repeat([f"r{i}" for i in range(len(y))], y.shape[1])
    columns = {name: np.repeat(x, y.shape[1]) for name, x in columns.items()}
    return {
        "experiment": runs,
        "time": np.resize(np.arange(y.shape[1]), y.size),
        "y": y.ravel(),
    } | columns


def t_interval(means):
    return stats.t.interval(0.95, len(means) - 1, means.mean(), stats.sem(means))


@pytest.fixture(scope="module")
def one_way():
    return hm.fit(hm.Model.parse(LEVEL + "random m\ntwice = 2*m"), table(levels()))


def test_a_balanced_study_has_the_estimates_and_intervals_of_its_anova(one_way):
    y, effect = levels(), one_way.random_effects["m"]
    means, within = y.mean(axis=1), y.var(axis=1, ddof=1).mean() / READINGS
    assert effect.sd == pytest.approx(np.sqrt(means.var() - within), rel=1e-3)
    assert one_way.uncertainty.parameters["m"].ci95 == pytest.approx(t_interval(means), abs=2e-3)
    assert one_way.uncertainty.derived["twice"].ci95 == pytest.approx(
        t_interval(2 * means), abs=4e-3
    )
    ends = RUNS * means.var() / stats.chi2.ppf([0.975, 0.025], RUNS - 1) - within
    assert effect.ci95 == pytest.approx(np.sqrt(ends), rel=5e-3)
    shrunk = means.mean() + (means - means.mean()) * (1 - within / means.var())
    assert list(effect.values.values()) == pytest.approx(shrunk, abs=1e-3)
    assert one_way.uncertainty.aic == pytest.approx(6 - 2 * one_way.log_likelihood)


def test_the_profile_and_both_bootstraps_know_that_there_are_only_eight_runs(one_way):
    exact = np.array(t_interval(levels().mean(axis=1)))
    assert one_way.profile().profiles["m"].ci95 == pytest.approx(exact, abs=0.01)
    for by in ("residuals", "experiments"):
        found = one_way.bootstrap(100, by).uncertainty.parameters["m"]
        assert np.ptp(found.ci95) == pytest.approx(np.ptp(exact), rel=0.3)


def test_a_fitted_run_keeps_its_effect_and_a_new_one_gets_the_prediction_interval(one_way):
    means, own = levels().mean(axis=1), one_way.random_effects["m"].values["r3"]
    assert one_way.predict({"experiment": "r3", "time": [1]})["y"] == pytest.approx(own)
    for options in ({"times": [1]}, {"data": {"time": [1]}}, {"typical": True}):
        assert one_way.predict(**options)["y"] == pytest.approx(means.mean(), abs=1e-3)
    curve = one_way.predict(times=[1], level=0.95)
    assert [*curve["y_lower"], *curve["y_upper"]] == pytest.approx(t_interval(means), abs=2e-3)
    _, lower, upper = one_way.band("y", times=[1], interval="run")
    between = means.var(ddof=1) - levels().var(axis=1, ddof=1).mean() / READINGS
    reach = stats.t.ppf(0.975, RUNS - 1) * np.sqrt(between + means.var(ddof=1) / RUNS)
    assert (upper - lower) / 2 == pytest.approx(reach, rel=0.05)


def test_a_table_without_names_is_never_taken_for_the_run_called_1():
    fit = hm.fit(
        hm.Model.parse(LEVEL + "random m"), [hm.Experiment(range(5), {"y": y}) for y in levels()]
    )
    assert fit.predict()["y"][::READINGS] == pytest.approx(levels().mean(axis=1), abs=0.2)
    for new in ({"time": [1]}, hm.Experiment([1], {}), [hm.Experiment([1], {})] * 2):
        assert fit.predict(new)["y"] == pytest.approx(levels().mean(), abs=1e-3)


def test_left_out_runs_are_scored_without_their_effects_and_held_out_ones_also_with(one_way):
    y = levels()
    others = (y.sum() - y.sum(axis=1, keepdims=True)) / (y.size - READINGS)
    scores = one_way.cross_validate().cross_validation
    assert scores.sum_of_squares == pytest.approx(((y - others) ** 2).sum(), rel=1e-3)
    assert scores.coverage > 0.85
    fit = hm.fit(hm.Model.parse(LEVEL + "random m"), table(y), holdout="r0")
    held_out, means = fit.to_dict()["held_out"], y[1:].mean(axis=1)
    assert held_out["sum_of_squares"] == pytest.approx(((y[0] - means.mean()) ** 2).sum(), rel=1e-3)
    share = 1 - y[1:].var(axis=1, ddof=1).mean() / READINGS / means.var()
    own = means.mean() + share * (y[0].mean() - means.mean())
    assert held_out["with_effects"]["sum_of_squares"] == pytest.approx(
        ((y[0] - own) ** 2).sum(), rel=1e-3
    )


def test_a_deviation_of_zero_is_a_result():
    y = levels(sd=0.0)
    y -= 0.9 * (y.mean(axis=1, keepdims=True) - y.mean())
    fit = hm.fit(hm.Model.parse(LEVEL + "random m"), table(y))
    effect = fit.random_effects["m"]
    assert fit.converged and effect.sd == 0 and effect.ci95[0] == 0 < effect.ci95[1]
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum())
    assert "The sd of m is 0" in str(fit) and not fit.warnings


def test_correlated_effects_of_precise_runs_are_those_of_their_own_lines():
    rng = np.random.default_rng(2)
    lines = rng.multivariate_normal([5, 1], [[1, 0.3], [0.3, 0.25]], 20)
    y = lines @ np.vander(np.arange(5.0), 2, True).T + 1e-3 * rng.normal(size=(20, 5))
    text = "y = a + b*t\nfit a in [-inf, inf], b in [-inf, inf]\nrandom a, b correlated"
    found = hm.fit(hm.Model.parse(text), table(y)).to_dict()
    assert [found["random_effects"][n]["sd"] for n in "ab"] == pytest.approx(lines.std(0), rel=2e-3)
    exact = stats.pearsonr(*lines.T)
    assert found["random_correlations"]["a"]["b"] == pytest.approx(exact.statistic, abs=2e-3)
    assert found["random_correlations_ci95"]["b"]["a"] == pytest.approx(
        exact.confidence_interval(), abs=0.02
    )


@pytest.fixture(scope="module")
def batches():
    """Two runs in each of four batches, which differ far more than their runs."""
    y = levels(sd=0.5) + np.repeat([-6, 0, 3, 7], 2)[:, None]
    return y, table(y, batch=np.repeat(list("abcd"), 2), T=np.arange(8.0))


def test_nested_levels_in_python_save_load_plot_and_show(batches, tmp_path):
    y, data = batches
    model = hm.Model(
        {"m": hm.Parameter(random=["experiment", "batch"])},
        lambda p, ts, covariates, y0, solver: p["m"]() + 0 * ts,
        "y",
    )
    fit, means = hm.fit(model, data), y.reshape(4, -1).mean(axis=1)
    assert fit.uncertainty.parameters["m"].ci95 == pytest.approx(t_interval(means), abs=0.02)
    assert set(fit.random_effects) == {"m", "m per batch"}
    known = fit.predict({"time": [0], "batch": "D"})["y"]
    assert known == pytest.approx(means[3], abs=0.1)
    assert fit.random_effects["m per batch"].values["r7"] == pytest.approx(known)
    unknown = fit.predict({"time": [0], "experiment": "r7"})["y"]
    assert unknown == pytest.approx(means.mean(), abs=1e-3)
    hm.fit(fit).save(tmp_path / "again.hmfit")
    loaded = hm.load(tmp_path / "again.hmfit", model)
    assert loaded.predict({"time": [0], "batch": "d"})["y"] == pytest.approx(known, abs=1e-3)
    assert loaded.random_effects["m"].ci95 == pytest.approx(fit.random_effects["m"].ci95, rel=0.01)
    assert len(fit.plot("individuals").axes) == 8
    assert {ax.get_xlabel() for ax in fit.plot("effects").axes} == {"T", "batch"}
    assert len(fit.plot("predictive").axes[0].collections) == 3


def test_runs_that_differ_widen_intervals_unasked_and_a_line_is_proposed(batches):
    fit = hm.fit(hm.Model.parse(LEVEL), table(levels()))
    exact = t_interval(levels().mean(axis=1))
    assert fit.uncertainty.parameters["m"].ci95 == pytest.approx(exact)
    assert fit.profile().profiles["m"].ci95 == pytest.approx(exact, abs=0.02)
    assert np.ravel(fit.band("y", data={"time": [1]})[1:]) == pytest.approx(exact)
    assert fit.to_dict()["runs_differ"] == "m" and "'random m'" in "".join(fit.warnings)
    assert fit.bootstrap(5).resampled.by == "experiments"
    with pytest.raises(ValueError, match="random m"):
        fit.band("y", interval="run")

    y = levels(sd=0.0) + np.repeat([-6, 0, 3, 7], 2)[:, None]
    fit = hm.fit(hm.Model.parse(LEVEL), batches[1] | {"y": y.ravel()})
    assert fit.uncertainty.parameters["m"].ci95 == pytest.approx(
        t_interval(y.reshape(4, -1).mean(1))
    )
    assert "'random m per batch'" in "".join(fit.warnings)


def test_a_random_line_that_misses_the_batches_still_gives_their_interval():
    rng = np.random.default_rng(0)
    y = np.repeat([-6, 0, 3, 7], 4)[:, None] + rng.normal(size=(16, 1)) + rng.normal(size=(16, 5))
    data, exact = table(y, batch=np.repeat(list("abcd"), 4)), t_interval(y.reshape(4, -1).mean(1))
    for lines in ("", "random m"):
        fit = hm.fit(hm.Model.parse(LEVEL + lines), data)
        assert fit.uncertainty.parameters["m"].ci95 == pytest.approx(exact, rel=0.01)
        assert "'random m per batch'" in "".join(fit.warnings)
        assert np.ptp(fit.bootstrap(60).uncertainty.parameters["m"].ci95) > 0.7 * np.ptp(exact)


@pytest.mark.parametrize("own", ["fit b in [-inf, inf] per experiment", "fit b\nrandom b"])
def test_runs_are_seen_to_differ_beside_constants_of_their_own(own):
    y = levels(sd=2.5) + np.arange(1, RUNS + 1)[:, None] * np.arange(READINGS)
    fit = hm.fit(hm.Model.parse(f"y = m + b*t\nfit m\n{own}"), table(y))
    exact = t_interval(np.polyfit(np.arange(READINGS), y.T, 1)[1])
    assert fit.to_dict()["runs_differ"] == "m"
    assert fit.uncertainty.parameters["m"].ci95 == pytest.approx(exact, rel=0.01)


def test_three_runs_are_enough_and_a_trend_in_an_input_points_to_the_mechanism():
    y = levels(sd=0.0)[:3] + np.array([[-3], [0], [3]])
    fit = hm.fit(hm.Model.parse(LEVEL), table(y))
    assert fit.uncertainty.parameters["m"].se == pytest.approx(stats.sem(y.mean(axis=1)))
    dose = np.arange(1.0, RUNS + 1)
    y = (levels(sd=0.0) + dose[:, None]) * dose[:, None]
    fit = hm.fit(hm.Model.parse("y = m*dose + 0*t\nfit m"), table(y, dose=dose))
    assert "they go with dose" in "".join(fit.warnings)


def test_one_more_run_helps_as_one_of_nine_does(one_way):
    for fit in (one_way, hm.fit(hm.Model.parse(LEVEL), table(levels()))):
        plan = hm.design(fit, experiments=1, samples=READINGS)
        expected = stats.sem(levels().mean(axis=1)) * np.sqrt(RUNS / (RUNS + 1))
        assert plan.experiments[0].expected_se["m"] == pytest.approx(expected, rel=0.01)


def test_a_random_factor_beside_a_constant_is_held_at_1():
    fit = hm.fit(hm.Model.parse("y = a*m + 0*t\nfit m, a = 1\nrandom a"), table(levels()))
    assert fit.parameters["m"] == pytest.approx(stats.gmean(levels().mean(axis=1)), rel=5e-3)
    assert fit.uncertainty.parameters["m"].identifiable


def test_a_positive_constant_is_not_left_at_0_where_effects_cannot_move_it():
    y = 0.1 * (levels(sd=0.0) - 10) + np.array([-0.4] * 6 + [1, 1.2])[:, None]
    fit = hm.fit(hm.Model.parse("y = m + 0*t\nfit m\nrandom m"), table(y))
    assert fit.random_effects["m"].values["r7"] == pytest.approx(1.2, abs=0.2)


def test_runs_that_are_alike_keep_the_usual_interval_and_a_prior_is_said_to_be_ignored():
    y = levels(sd=0.0)
    fit = hm.fit(hm.Model.parse(LEVEL + "prior m = normal(0, 1)"), table(y))
    assert fit.uncertainty.parameters["m"].ci95 == pytest.approx(t_interval(y.ravel()))
    with pytest.raises(ValueError, match="does not say how runs differ"):
        fit.band("y", interval="run")
    assert fit.to_dict()["runs_differ"] is None and "ignores the prior of m" in fit.warnings[0]


@pytest.mark.parametrize(
    "labels", [("wt", "mut"), (1, 2.5), ("1A", "2A"), ("none", 5), ("Na", "K")]
)
def test_a_constant_per_label_is_the_mean_of_its_group(labels):
    y = levels(sd=0.0) + np.tile([0, 3], 4)[:, None]
    model = hm.Model.parse("y = m + 0*t\nfit m per variant\nhalf = m/2")
    fit = hm.fit(model, table(y, Variant=np.array(labels * 4, object)))
    pooled = np.sqrt((y[::2].var(ddof=1) + y[1::2].var(ddof=1)) / 2 / 20)
    for label, own in zip(labels, (y[::2], y[1::2])):
        assert fit.uncertainty.parameters[f"m[{label}]"][:2] == pytest.approx((own.mean(), pooled))
        assert fit.uncertainty.derived[f"half[{label}]"].se == pytest.approx(pooled / 2)
    value, _, upper = fit.band("y", data={"time": [0], "variant": labels[1]})
    assert upper - value == pytest.approx(stats.t.ppf(0.975, 38) * pooled)
    assert not fit.warnings
    with pytest.raises(ValueError, match="'other' was not among them"):
        fit.predict({"time": [0], "variant": "other"})


def test_lots_that_are_one_number_stay_apart(tmp_path):
    rows = zip(*table(levels(0), lot=["1.1", "1.10"] * 4).values())
    lines = ["experiment,time,y,lot", *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "lots.csv").write_text("\n".join(lines))
    fit = hm.fit(hm.Model.parse("y = m + 0*t\nfit m per lot"), tmp_path / "lots.csv")
    assert list(fit.parameters) == ["m[1.1]", "m[1.10]"] and "different labels" in fit.warnings[0]


def test_optax_moves_a_constant_per_label():
    import optax

    y = levels(sd=0.0) + np.tile([0, 3], 4)[:, None]
    model = hm.Model.parse("y = m + 0*t\nfit m = 9 per variant")
    fit = hm.fit(model, table(y, variant=["a", "b"] * 4), optimizer=optax.adam(0.03), steps=500)
    assert list(fit.parameters.values()) == pytest.approx([y[::2].mean(), y[1::2].mean()], abs=0.01)


def test_the_posterior_of_a_balanced_study(one_way):
    posterior, y = hm.sample(one_way, draws=1500, warmup=300, chains=2), levels()
    sd, sigma = np.meshgrid(np.linspace(0.01, 6, 600), np.linspace(0.2, 1, 200))
    total, spread = sd**2 + sigma**2 / READINGS, RUNS * y.mean(axis=1).var()
    within = stats.norm.logpdf(y - y.mean(axis=1, keepdims=True), 0, sigma[..., None, None])
    log = within.sum(axis=(2, 3)) + RUNS * np.log(sigma) - (RUNS - 1) / 2 * np.log(total)
    log += -spread / total / 2 - np.log(sigma) - sd**2 / 200  # with the default priors
    weight = np.exp(log - log.max())
    assert posterior.converged and posterior.divergences < 10
    assert np.median(posterior["sd(m)"]) == pytest.approx(
        np.interp(0.5, weight.sum(0).cumsum() / weight.sum(), sd[0]), rel=0.05
    )
    assert posterior["m"].mean() == pytest.approx(y.mean(), abs=0.04)
    assert "identify" not in "".join(posterior.warnings)


@pytest.mark.parametrize(
    ("lines", "columns", "message"),
    [
        ("random n", {}, "'n' is not a fitted constant"),
        ("random y", {}, "Name a fitted constant in its formula"),
        ("random m correlated", {}, "nothing to be correlated with"),
        ("random m\nrandom m", {}, "already makes 'm' random"),
        ("random m per batch", {}, "no such column"),
        ("random m\nrandom m per batch", {"batch": [*"abcdefgh"]}, "tell them apart"),
        ("random m per batch", {"batch": ["a", "b"] * 4}, "takes 3 or more.*fit m per batch"),
        ("random m per batch", {"batch": [*"abcdabc", ""]}, "'r7' has no label"),
        ("random m per batch", {"batch": [1, 2, 3, 4, 1, 2, 3, np.nan]}, "'r7' has no label"),
    ],
)
def test_bad_input(lines, columns, message):
    with pytest.raises(ValueError, match=message):
        hm.fit(hm.Model.parse(LEVEL + lines), table(levels(), **columns))


def test_a_label_that_changes_within_a_run_is_refused():
    data = table(levels()) | {"batch": ["a", "b"] * 20}
    with pytest.raises(hm.DataError, match="both 'a' and 'b' in experiment 'r0'"):
        hm.fit(hm.Model.parse(LEVEL + "random m per batch"), data)


def test_the_statements_are_written_as_they_were_read():
    system = parse(
        "A -> : k*A/V\nA(0) = A0\nfit k per variant in [0, 9], V, A0, per\nr = per\n"
        "random V, k correlated per batch\nrandom A0, k"
    )
    assert parse(system.to_text()) == system


def test_the_command_line(tmp_path):
    (tmp_path / "m.model").write_text(LEVEL + "random m")
    rows = zip(*table(levels()).values())
    (tmp_path / "d.csv").write_text(
        "experiment,time,y\n" + "".join(f"{e},{t},{y}\n" for e, t, y in rows)
    )
    files = [str(tmp_path / name) for name in ("m.model", "d.csv")]
    out, run = str(tmp_path / "out"), CliRunner().invoke
    found = json.loads(run(app, ["fit", *files, "--json", "--no-plot", "--out", out]).stdout)
    assert {"sd", "se", "ci95", "shrinkage", "values"} <= found["random_effects"]["m"].keys()
    written = np.genfromtxt(tmp_path / "out" / "runs.csv", delimiter=",", names=True)
    assert written["m"] == pytest.approx(levels().mean(axis=1), abs=0.2)
    printed = run(app, ["simulate", f"{out}/fit.hmfit", "--times", "1", "--interval", "run"]).stdout
    assert printed.startswith("time,y,y_lower,y_upper")


@pytest.mark.parametrize("name", ["pheno", "warfarin", "orange", "dimethenamid"])
def test_public_data(reference, name):
    cases = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "population_cases.py")
    known = json.loads((reference / "population" / name / "reference.json").read_text())
    fit, checked = (
        hm.fit(hm.Model.parse(cases["MODELS"][name]), cases["table"](name)),
        known["checked"],
    )
    assert fit.converged
    assert (
        fit.log_likelihood
        > checked.get("log_likelihood_quadrature", checked.get("log_likelihood")) - 0.5
    )
    if name == "pheno":
        published = known["published"]
        for key, value in cases["as_nonmem"](fit).items():
            assert value == pytest.approx(
                published["parameters"][key], abs=published["standard_errors"][key] / 50
            )
        shrinkage = [100 * effect.shrinkage for effect in fit.random_effects.values()]
        assert shrinkage == pytest.approx(published["eta_shrinkage_sd_percent"], abs=1)


def test_variants(reference):
    model = hm.Model.parse("A -> : k*A\nA(0) = A_0\nfit k per variant")
    fit = hm.fit(model, reference / "cases" / "variants.csv")
    assert fit.parameters == pytest.approx({"k[wt]": 0.301876, "k[mut]": 0.123809}, abs=1e-6)
