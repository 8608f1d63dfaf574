import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app
from hybridmodels.equations import parse_expression
from hybridmodels.expressions import fold, to_text
from hybridmodels.formats.petab.infix import read_formula
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.starts import scatter

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
MEASUREMENTS = "observableId|simulationConditionId|time|measurement"


def a_at(t, a=1.0, b=0.0, k1=0.8, k2=0.6):
    end = (a + b) * k2 / (k1 + k2)
    return end + (a - end) * math.exp(-(k1 + k2) * t)


def run(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments])


def test_conditions_overrides_and_noise_models(petab, tmp_path):
    path = petab(
        {"parameters": {"k1": 0.8, "k2": 0.6, "idle": 1}},
        parameters=f"""{PARAMETERS}
            k1|log10|0.01|100|0.8|1
            fast|log|0.01|100|2|1
            gain|lin|-5|5|1.5|1
            sd|log10|0.001|10|0.3|1
            a0|lin|-|-|3|0
            idle|lin|0|1|0.5|1""",
        conditions="""conditionId|conditionName|k2|A|offset
            c0|plain|-|NaN|0
            c1|other|fast|a0|0.1
            c2|third|0.1|2|0.2""",
        observables=f"""{OBSERVABLES}|observableTransformation|noiseDistribution
            a|observableParameter1_a * A + offset|noiseParameter1_a|-|-
            l|A|0.2|log10|normal
            e|A**2|sd|log|-
            p|B + time|noiseParameter1_p + noiseParameter2_p * p|lin|laplace""",
        measurements=f"""{MEASUREMENTS}|observableParameters|noiseParameters
            a|c0|1|0.7|gain|sd
            a|c1|2|4.0|2|0.4
            a|c1|2|4.4|2|0.5
            a|c2|0|3.0|gain|sd
            l|c2|1|0.9|-|-
            e|c0|3|0.2|-|-
            p|c1|1|2.5|-|0.1;sd
            p|c1|2|2.5|-|0.2;sd""",
    )
    b1, b2 = (3 - a_at(t, 3, k2=2) + t for t in (1, 2))
    expected = (
        stats.norm.logpdf(0.7, 1.5 * a_at(1), 0.3)
        + stats.norm.logpdf([4.0, 4.4], 2 * a_at(2, 3, k2=2) + 0.1, [0.4, 0.5]).sum()
        + stats.norm.logpdf(3.0, 1.5 * 2 + 0.2, 0.3)
        + stats.lognorm.logpdf(0.9, 0.2 * math.log(10), scale=a_at(1, 2, k2=0.1))
        + stats.lognorm.logpdf(0.2, 0.3, scale=a_at(3) ** 2)
        + stats.laplace.logpdf(2.5, [b1, b2], [0.1 + 0.3 * b1, 0.2 + 0.3 * b2]).sum()
    )
    found = json.loads(run("fit", path, "--steps", 0, "--json").stdout)
    assert found["log_likelihood"] == pytest.approx(expected, abs=1e-5)
    assert found["n_observations"] == 8 and set(found["parameters"]) == {"k1", "fast", "gain", "sd"}
    assert "'idle'" in found["warnings"][0]

    text, table = tmp_path / "problem.model", tmp_path / "table.csv"
    assert run("convert", path, text, "--table", table).exit_code == 0
    assert hm.fit(text, table, steps=0).log_likelihood == pytest.approx(expected, abs=1e-5)


def test_observables_that_are_numbers_and_ids_that_differ_only_in_case(petab):
    path = petab(
        {"parameters": {"k1": 0.8, "k2": 0.6, "u": 3, "U": 1, "a_noise": 2}},
        conditions="conditionId|U\nc0|4\nc1|5",
        observables=f"{OBSERVABLES}\nzero|0|1\nK1|u|1\na|A * U|noiseParameter1_a\nb|A_NOISE|1",
        parameters=f"{PARAMETERS}\nk1|lin|0|9|0.8|1\nA_NOISE|lin|0|9|7|1",
        measurements=f"""{MEASUREMENTS}|noiseParameters
            zero|c0|1|1|-\nK1|c0|1|1|-\na|c0|1|1|1\na|c1|1|1|2\nb|c0|1|1|-""",
    )
    means = [0, 3, 4 * a_at(1), 5 * a_at(1), 7]
    expected = stats.norm.logpdf(1, means, [1, 1, 1, 2, 1]).sum()
    assert hm.fit(path, steps=0).log_likelihood == pytest.approx(expected, abs=1e-5)


def test_pre_equilibration_resets_and_steady_states(petab, tmp_path):
    path = petab(
        {"parameters": {"k1": 1, "k2": 1, "unread": 0}},
        conditions="conditionId|k2|B|unread\nrest|0.2|3|1\nkept|0.6|-|2\nwashed|0.6|0|3",
        measurements=f"""{MEASUREMENTS}|preequilibrationConditionId
            a|kept|0|0.7|rest
            a|kept|1|0.7|rest
            a|washed|0.5|0.7|rest
            a|washed|1|0.7|-
            a|rest|inf|0.7|-""",
    )

    def means(k1):
        a = 4 * 0.2 / (k1 + 0.2)
        return np.array([a, a_at(1, a, 4 - a, k1), a_at(0.5, a, 0, k1), a_at(1, k1=k1), a])

    fit = hm.fit(path, steps=0)
    assert fit.data.names == (
        "kept after rest",
        "washed after rest",
        "washed",
        "rest at steady state",
    )
    np.testing.assert_allclose(fit.point.mean, means(0.8), rtol=1e-6)
    slopes = (means(0.8 + 1e-6) - means(0.8 - 1e-6)) / 2e-6
    np.testing.assert_allclose(fit.point.prediction.mean[:, 1], slopes, rtol=1e-5)
    fit.save(tmp_path / "fit.hmfit")
    assert hm.load(tmp_path / "fit.hmfit").model.equations == fit.model.equations


def test_a_species_that_nothing_changes_keeps_its_start_from_the_first_condition(petab):
    species = {"A": ("c", 1), "B": ("c", 0), "E": ("c", 0, "boundary"), "F": ("c", 0, "boundary")}
    path = petab(
        {"species": species, "starts": {"E": "10 * k2"}},
        conditions="conditionId|k2|F\nrest|0.2|k2\nc0|0.6|-",
        observables=f"{OBSERVABLES}\na|E + F|1",
        measurements=f"{MEASUREMENTS}|preequilibrationConditionId\na|c0|1|1|rest\na|c0|1|1|-",
    )
    np.testing.assert_allclose(hm.fit(path, steps=0).point.mean, [2.2, 6])


def test_values_that_are_infinite_or_undefined_in_other_conditions_do_no_harm(petab):
    path = petab(
        {"parameters": {"k1": 0.8, "k2": 0.6, "T": 1, "u": 1, "v": 1}, "starts": {"u": "1 / v"}},
        conditions="conditionId|T|u|v\nc0|inf|2|0\nc1|0.5|-|4",
        observables=f"{OBSERVABLES}\na|u * sign(T - time) * b|1\nb|A|1",
        measurements=f"{MEASUREMENTS}\na|c0|1|1\na|c1|1|1",
    )
    np.testing.assert_allclose(hm.fit(path, steps=0).point.mean, [2 * a_at(1), -a_at(1) / 4], 1e-6)


def test_log_laplace_noise_and_nominal_values_outside_the_bounds(petab, tmp_path):
    path = petab(
        parameters=f"{PARAMETERS}\nk1|log10|0.01|0.5|0.8|1\nk2|lin|0.6|0.6|0.6|1\nK2|lin|1|2|1|0",
        observables=f"{OBSERVABLES}|noiseDistribution|observableTransformation\n"
        "a|A|0.1|laplace|log10",
    )
    fit = hm.fit(path, steps=0)
    expected = stats.loglaplace.logpdf(0.7, 1 / (0.1 * math.log(10)), scale=a_at(1))
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-5)
    assert "'K2'" in fit.warnings[0] and "'k1' is outside the bounds" in fit.warnings[1]
    fit.save(tmp_path / "fit.hmfit")
    assert hm.load(tmp_path / "fit.hmfit").parameters == {"k1": 0.8}
    assert hm.read_petab(path).model.predictors["k1"].bounds == (0.01, 0.5)


def test_a_steady_state_after_pre_equilibration_in_another_volume(petab):
    path = petab(
        conditions="conditionId|k2|c|A\nrest|0.2|1|-\nc0|0.6|3|2",
        measurements=f"{MEASUREMENTS}|preequilibrationConditionId\na|c0|1|1|rest\na|c0|inf|1|rest",
    )
    expected = [a_at(t, 2, 0.8) for t in (1, math.inf)]
    np.testing.assert_allclose(hm.fit(path, steps=0).point.mean, expected, rtol=1e-6)


def test_an_estimated_parameter_that_changes_in_time_is_its_start(petab):
    path = petab(
        {"species": {}, "reactions": (), "rates": {"k1": "-k2 * k1"}},
        observables=f"{OBSERVABLES}\na|k1|1",
    )
    assert hm.fit(path, starts=1).parameters["k1"] == pytest.approx(0.7 * math.exp(0.6), rel=1e-5)


def test_names_that_the_import_makes_avoid_those_of_the_tables(petab):
    path = petab(
        {"reactions": [({"A": 1}, {}, "k * A", {"k": 0.5})]},
        parameters=f"{PARAMETERS}\nR1_k|lin|0|9|3|1",
        conditions="conditionId|A|MDV\nc0|2|1\nc1|4|0",
        observables=f"{OBSERVABLES}\nall|A * R1_k + MDV|1\nA_0|A|1",
        measurements=f"{MEASUREMENTS}\nall|c0|2|1\nA_0|c1|2|1",
    )
    np.testing.assert_allclose(hm.fit(path, steps=0).point.mean, [6 / np.e + 1, 4 / np.e], 1e-6)


PRIORS = f"""{PARAMETERS}|objectivePriorType|objectivePriorParameters
    k1|log10|0.01|100|0.8|1|parameterScaleNormal|-0.5;0.2
    k2|log10|0.1|10|0.6|1|-|-
    p|lin|-9|9|0|1|laplace|1;0.5
    q|log|0.001|1000|1|1|logLaplace|1;0.25"""


def test_sampling_follows_the_priors_on_their_own_scales(petab):
    """At time 0 the data say nothing, so the posterior is the prior."""
    path = petab(
        {"species": {}, "reactions": ()},
        parameters=PRIORS,
        observables=f"{OBSERVABLES}\na|time * (k1 + k2 + p + q)|1",
        measurements=f"{MEASUREMENTS}\na|c0|0|0.5",
    )
    draws = hm.sample(path, draws=1500, warmup=300, chains=2, starts=1).draws
    for values, expected in (
        (np.log10(draws["k1"]), stats.norm(-0.5, 0.2)),
        (np.log10(draws["k2"]), stats.uniform(-1, 2)),
        (draws["p"], stats.laplace(1, 0.5)),
        (np.log(draws["q"]), stats.laplace(1, 0.25)),
    ):
        assert stats.kstest(np.ravel(values), expected.cdf).statistic < 0.07


def test_starts_follow_the_initialization_priors(petab):
    observables = f"{OBSERVABLES}\na|A + p + q|1"
    given = hm.read_petab(
        petab(parameters=PRIORS.replace("objective", "initialization"), observables=observables)
    )
    problem = replace(Problem.build(given.model, given.data), start_priors=given.start_priors)
    starts = scatter(problem, 200, np.random.default_rng(0))
    k1, k2, p, q = (starts[:, problem.unknowns.index[n]] for n in ("k1", "k2", "p", "q"))
    for values, expected in (
        (np.log10(k1), stats.norm(-0.5, 0.2)),
        (np.log10(k2), stats.uniform(-1, 2)),
        (p, stats.laplace(1, 0.5)),
        (np.log(q), stats.laplace(1, 0.25)),
    ):
        assert stats.kstest(values, expected.cdf).statistic < 0.01


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2 + 2^3^2 + 2**-1", 508.5),
        ("log(exp(2)) + ln(1) + log10(100) + log2(8) + log(9, 3) + pow(2, 3)", 17),
        ("piecewise(1, lambda > 2 && !(E == 1), 5, lambda < 1 || true, 7)", 1),
        ("lambda * E + time + t + 007 + 1e1", 3 * 2 + 4 + 5 + 17),
    ],
)
def test_formulas(text, value):
    values = {"lambda": 3, "E": 2, "t": 4, "t_": 5}
    assert fold(read_formula(text, "here"), values) == pytest.approx(value)


@given(
    st.recursive(
        st.sampled_from(["x", "in", "2.5", "1e-3"]),
        lambda inner: (
            st.builds("({}{}{})".format, inner, st.sampled_from("+-*/^"), inner)
            | st.builds("{} {} -{}".format, inner, st.sampled_from("+-*/^"), inner)
        ),
        max_leaves=8,
    )
)
def test_arithmetic_is_read_as_in_the_model_language(text):
    assert to_text(read_formula(text, "here")) == to_text(parse_expression(text))


@pytest.mark.parametrize(
    "text",
    ["log(x, 2)", "x || y > 3 && x < 0", "x || (y > 3 && x < 0)", "0 && x || y", "4 > x > y",
     "!x + 1", "-x^2 / y * 2", "piecewise(1, x == y || !(x < y), 2)"],
)  # fmt: skip
def test_formulas_have_the_values_that_the_petab_library_gives(text):
    from petab.v1.math import sympify_petab

    expected = sympify_petab(text.replace("x", "(3)").replace("y", "(2)"))
    assert fold(read_formula(text, "here"), {"x": 3, "y": 2}) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "a.b", "a[0]", "2 a", "a // b", "f(a)(b)", "(" * 500 + ")" * 500, "()"],
    ids=range(8),
)  # fmt: skip
def test_what_is_no_formula_is_refused(text):
    with pytest.raises(hm.ModelError, match="here: the formula"):
        read_formula(text, "here")


@pytest.mark.parametrize("version", [1, 2])
def test_reading_never_goes_through_sympy(petab, monkeypatch, version):
    import petab.v1.lint as lint
    import petab.v2.core as core
    import sympy

    def forbidden(*_, **__):
        pytest.fail("A formula reached SymPy.")

    for name in ("sympify", "parse_expr"):
        monkeypatch.setattr(sympy, name, forbidden)
    for module in (lint, core):
        monkeypatch.setattr(module, "sympify_petab", forbidden)
    path = petab(version=version, observables=f"{OBSERVABLES}\na|A + 1|1")
    assert "a = A + 1" in str(hm.read_petab(path).model)


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"observables": f"{OBSERVABLES}\na|Z|1"}, "observables.tsv, line 2: 'Z' is neither"),
        ({"observables": f"{OBSERVABLES}\na|erf(A)|1"}, "'erf' is not supported"),
        ({"observables": f"{OBSERVABLES}\na|A|1\nB|A|1"}, "The model or a parameter has that id"),
        ({"observables": f"{OBSERVABLES}\na|b|1\nb|a|1"}, "defines 'a' by itself"),
        ({"observables": f"{OBSERVABLES}\na|A|noiseParameter1_a"}, "give a value for each"),
        ({"observables": f"{OBSERVABLES}|noiseDistribution\na|A|1|cauchy"}, "'cauchy'"),
        ({"conditions": "conditionId|k9\nc0|1"}, "column 'k9' is no parameter"),
        ({"conditions": "conditionId|k1\nc0|1"}, "no assignment rule or condition sets"),
        ({"conditions": "conditionId|k2\nc0|2 * k1"}, "Give an id"),
        ({"conditions": "conditionId|k2\nc0|k7"}, "'k7' is neither"),
        ({"measurements": f"{MEASUREMENTS}\na|c9|1|1"}, "line 2: simulationConditionId is 'c9'"),
        ({"measurements": f"{MEASUREMENTS}\nz|c0|1|1"}, "observableId is 'z'"),
        ({"measurements": f"{MEASUREMENTS}\na|c0|-1|1"}, "starts at time 0"),
        ({"measurements": f"{MEASUREMENTS}\na|c0|1|-"}, "no valid PEtab measurement table"),
        ({"parameters": f"{PARAMETERS}\nk1|log2|1|2|1|1"}, "no valid PEtab parameter table"),
    ],
)  # fmt: skip
def test_refusals_name_their_cause(petab, tables, words):
    with pytest.raises(ValueError, match=words):
        hm.read_petab(petab(**tables))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("model.xml", "'https://example.invalid/model.xml'", "remote path"),
        ("parameters.tsv", "s3://bucket.invalid/p.tsv", "remote path"),
        ("version: 1", "version: 3.0.0", "PEtab format '3.0.0'"),
        ("[model.xml]", "[model.xml, model.xml]", "2 models"),
        ("problems:", "extensions: {sciml: {}}\nproblems:", "the extension 'sciml'"),
        ("problems:", "a: &a [1]\nb: [*a, *a]\nproblems:", "alias"),
        ("parameters.tsv", "!!python/name:os.getcwd", "not YAML that can be read"),
        ("sbml_files", "models", "'sbml_files' is a required property"),
        ("conditions.tsv", "absent.tsv", "absent.tsv"),
    ],
)
def test_doubtful_yaml_exits_with_2(petab, old, new, words):
    path = petab()
    path.write_text(path.read_text().replace(old, new))
    result = run("fit", path)
    assert result.exit_code == 2 and words in result.stderr
