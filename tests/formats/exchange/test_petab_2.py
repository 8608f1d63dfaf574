"""PEtab's format 2, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

import hybridmodels as hm

CONDITIONS = "conditionId|targetId|targetValue"
EXPERIMENTS = "experimentId|time|conditionId"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
MEASUREMENTS = "observableId|experimentId|time|measurement"
PARAMETERS = "parameterId|lowerBound|upperBound|nominalValue|estimate"


def a_at(t, a=1.0, b=0.0, k1=0.8, k2=0.6):
    end = (a + b) * k2 / (k1 + k2)
    return end + (a - end) * math.exp(-(k1 + k2) * t)


def assert_predicts(path, expected):
    """The measurements must be numbered 1, 2, ..., in the order of `expected`."""
    fit = hm.fit(path, steps=0)
    found = fit.point.mean[np.argsort(fit.problem.observations.observed)]
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=1e-9)
    return fit


def measured(*rows):
    return "\n".join([MEASUREMENTS, *(f"{row}|{i}" for i, row in enumerate(rows, 1))])


def test_periods_start_times_and_steady_states(petab):
    path = petab(
        version=2,
        conditions=f"{CONDITIONS}\nslow|k2|k1 / 4\ndose|A|A + time\nfast|k2|5 * k2",
        experiments=f"""{EXPERIMENTS}
            late|-3|slow\nlate|-1|dose\nlate|-1|fast\nlate|2|dose
            rested|-inf|slow\nrested|4|dose\nrested|5|fast""",
        observables=f"{OBSERVABLES}\na|A|1\nclock|time + piecewise(10, time >= 4, 0)|1",
        measurements=measured(
            "a|late|-2", "a|late|-1", "a|late|2", "clock|late|-2", "a|rested|4", "clock|rested|4",
            "a|rested|inf", "a|-|1", "a|-|inf",
        ),
    )  # fmt: skip

    def expected(k1):
        a = a_at(2, k1=k1, k2=k1 / 4)
        late = [a_at(1, k1=k1, k2=k1 / 4), a - 1, a_at(3, a - 1, 1 - a, k1, 1.25 * k1) + 2, -2]
        return np.array([*late, 4.2, 14, 5 * 5 / 9, a_at(1, k1=k1), 0.6 / (0.6 + k1)])

    fit = assert_predicts(path, expected(0.8))
    found = fit.problem.predict(fit.x).mean[np.argsort(fit.problem.observations.observed), 1]
    slopes = (expected(0.8 + 1e-6) - expected(0.8 - 1e-6)) / 2e-6
    np.testing.assert_allclose(found, slopes, rtol=1e-4, atol=1e-6)


def test_initial_assignments_are_made_once_and_changes_last(petab):
    path = petab(
        {"parameters": {"k1": 0.8, "k2": 0.6, "K": 0, "u": 1}, "starts": {"K": "10 * k2"}},
        version=2,
        conditions=f"{CONDITIONS}\nrest|k2|0.2\nrest|u|3\nrest|gain|2\ngo|k2|0.6",
        experiments=f"{EXPERIMENTS}\ne|-inf|rest\ne|0|go",
        observables=f"{OBSERVABLES}\na|A|1\nb|K + u * gain|1",
        measurements=measured("a|e|1", "b|e|1"),
    )
    assert_predicts(path, [a_at(1, 0.2, 0.8), 8])


def test_a_condition_keeps_concentrations_and_comes_before_events(petab):
    model = {
        "species": {"A": ("c", 1), "N": ("c", 6, "substance", "amount"), "B": ("c", 3)},
        "parameters": {"k1": 1, "p": 0},
        "reactions": (),
        "events": [("time >= 2", {"p": "A + c"}), ("B > 5", {"c": "2 * c"})],
    }
    path = petab(
        model,
        version=2,
        conditions=f"{CONDITIONS}\nswell|c|4 * c\nswell|B|B + 5 * c",
        experiments=f"{EXPERIMENTS}\ne|0|-\ne|2|swell",
        observables=f"{OBSERVABLES}\na|A|1\nn|N|1\nb|B|1\nq|p|1\nsize|c|1",
        measurements=measured("a|e|2", "n|e|2", "b|e|2", "size|e|2", "q|e|2"),
    )
    assert_predicts(path, [0.5, 6, 4, 8, 5])


def test_events_fire_during_a_pre_equilibration_and_at_its_end(petab):
    model = {
        "parameters": {"k1": 0.8, "k2": 0.6, "limit": 9, "count": 0},
        "events": [
            ("time >= 3", {"A": "A + 6"}),
            ("A + B > limit", {"count": "count + 1"}, {"initial": True}),
        ],
    }
    path = petab(
        model,
        version=2,
        conditions=f"{CONDITIONS}\nlower|limit|5",
        experiments=f"{EXPERIMENTS}\ne|-inf|-\ne|0|lower",
        observables=f"{OBSERVABLES}\na|A|1\nn|count|1",
        measurements=measured("a|e|0", "a|e|3", "n|e|0", "n|e|4", "a|-|1"),
    )
    assert_predicts(path, [3, 9, 1, 1, a_at(1)])


def test_what_never_settles_has_no_value_at_time_inf(petab):
    path = petab(
        {"reactions": [({}, {"A": 1}, "k1")]},
        version=2,
        experiments=f"{EXPERIMENTS}\ne|1|-",
        measurements=measured("a|e|inf"),
    )
    with pytest.raises(hm.SolveError, match="'a' has reached no steady state"):
        hm.fit(path, steps=0)


def test_time_inf_is_not_reached_before_a_slow_process_or_a_late_event(petab):
    path = petab(
        {"parameters": {"k1": 1, "k2": 0, "T": 1}, "events": [("time >= T", {"B": "0"})]},
        version=2,
        parameters=f"{PARAMETERS}\nk1|0|9|1|true\nT|0|1e9|1|true",
        measurements=measured("a|-|inf"),
    )
    problem = hm.read_petab(path)
    # A falls to 0 whatever k1 is, so any other value would be wrong.
    for k1, time, expected in ((1e-3, 1, 0), (1e-6, 1, None), (1e-10, 1, None), (1, 1e8, None)):
        found = hm.simulate(problem, set={"k1": k1, "T": time})["a"][-1]
        assert np.isnan(found) if expected is None else found == pytest.approx(0, abs=1e-9)


def test_mapping_placeholders_and_noise(petab):
    path = petab(
        {"reactions": [({"A": 1}, {}, "k * A", {"k": 9})]},
        version=2,
        mappings="petabEntityId|modelEntityId|name\nrate|R1.k|-\nA|A|the substrate\nl|-|a label",
        parameters=f"{PARAMETERS}\nrate|0|5|0.5|true\nsd|-|-|0.3|false",
        observables=f"""{OBSERVABLES}|noiseDistribution|observablePlaceholders|noisePlaceholders
            a|gain * A + shift|share * a|-|gain;shift|share
            l|A|width|log-laplace|-|width;spare
            n|A|sd|log-normal|-|-""",
        measurements=f"""{MEASUREMENTS}|observableParameters|noiseParameters
            a|-|2|0.9|2;rate|sd\nl|-|2|0.5|-|0.2;1\nl|-|2|0.3|-|0.4;2\nn|-|2|0.4|-|-""",
    )
    a = math.exp(-1)
    expected = (
        stats.norm.logpdf(0.9, 2 * a + 0.5, 0.3 * (2 * a + 0.5))
        + stats.loglaplace.logpdf([0.5, 0.3], [5, 2.5], scale=a).sum()
        + stats.lognorm.logpdf(0.4, 0.3, scale=a)
    )
    fit = hm.fit(path, steps=0)
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-5) and fit.log_prior is None


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"measurements": measured("a|x|1")}, "experimentId is 'x'"),
        ({"measurements": measured("a|e|0.5")}, "starts at time 1"),
        ({"experiments": f"{EXPERIMENTS}\ne|1|c9"}, "conditionId is 'c9'"),
        ({"experiments": f"{EXPERIMENTS}\ne|1|c\ne|1|d"}, "set twice at one time"),
        ({"experiments": f"{EXPERIMENTS}\ne|inf|c"}, "no valid PEtab experiment table"),
        ({"conditions": f"{CONDITIONS}\nc|k9|1"}, "target 'k9' is no parameter"),
        ({"conditions": f"{CONDITIONS}\nc|A|__import__('os')"}, "cannot be read"),
        ({"conditions": "conditionId|A\nc|1"}, "no column targetId"),
        ({"mappings": "petabEntityId|modelEntityId\nq|R1.q"}, "Name a local parameter"),
        ({"parameters": f"{PARAMETERS}\nk1|-|-|1|true"}, "lower and upper bounds"),
        (
            {"parameters": f"{PARAMETERS}|priorDistribution|priorParameters\n"
                           "k1|0|1|1|true|uniform|2;3"},
            "outside the bounds",
        ),
    ],
)  # fmt: skip
def test_refusals_name_their_cause(petab, tables, words):
    usual = {
        "conditions": f"{CONDITIONS}\nc|A|1\nd|A|2",
        "experiments": f"{EXPERIMENTS}\ne|1|c",
        "measurements": measured("a|e|2"),
    }
    with pytest.raises(ValueError, match=words):
        hm.read_petab(petab(version=2, **usual | tables))
