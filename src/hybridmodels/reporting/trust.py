"""What a report opens with: whether its result can be trusted, in plain words."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from hybridmodels.data.dataset import counted
from hybridmodels.optimizers.levenberg_marquardt import CONVERGED
from hybridmodels.uncertainty.cautions import named, not_converged
from hybridmodels.uncertainty.cross_validation import REFITS

from .sections import Answer, Check, Grade, number

_WORSE = 2.0  # a larger ratio of the error on other experiments to that of the fit is a doubt
_LEAST_COVERAGE = 0.8  # of 95% intervals, on experiments that were left out
_VAGUE = 1.0  # an interval that reaches further, as a share of its value, leaves even the size open
_LIKELY = 0.9  # the probability under which a limit is at risk
_FEWEST_DOF = 3  # with fewer degrees of freedom, no test of the residuals has any power
_TOO_FEW = Check("doubt", "Residuals", "There are too few measurements to test the model.")

Errors = Mapping[str, float]
"""For each quantity, the root mean square of its residuals, each divided by its own sigma."""


class Scores(NamedTuple):
    """Of a fit, and of what it did not see; empty if that was not tried."""

    fitted: Errors
    left_out: Errors
    held_out: Errors


def of_fit(
    result: Mapping[str, Any], scores: Scores, misses: Collection[str], notes: Collection[str]
) -> Answer:
    """From a fit's `to_dict()`.

    Of its warnings, `misses` are on lack of fit and `notes` on how the table was read.
    """
    search, residuals = _search(result), _residuals(result)
    said = {*misses, not_converged(result["status"])}
    warnings = [each for each in result["warnings"] if each not in said]
    checks = [search, residuals, _constants(result), _prediction(result, scores)]
    if search.grade == "bad":
        headline = "Not converged: do not rely on this fit"
    elif residuals.grade == "bad":
        headline = "Lack of fit: do not rely on this fit"
    else:
        return _graded("this fit", checks, warnings, notes)
    if checks[2].grade == "good":
        checks[2] = Check("open", "Constants", "Their intervals hold only once that is mended.")
    return Answer("bad", headline, [x for x in checks if x.text], warnings)


def _graded(
    subject: str, checks: Sequence[Check], warnings: Sequence[str], notes: Collection[str] = ()
) -> Answer:
    """For a result with no outright failure. Those warnings that are mere `notes` are no doubt."""
    checks = [check for check in checks if check.text]
    if any(check.grade == "doubt" for check in checks) or set(warnings).difference(notes):
        return Answer("doubt", f"Use {subject} with care", checks, warnings)
    but = ", but read the note" + "s" * (len(warnings) > 1) if warnings else ""
    return Answer("good", f"{subject.capitalize()} passes its checks{but}", checks, warnings)


def _search(result: Mapping[str, Any]) -> Check:
    if result["status"] != CONVERGED:
        text = f"{result['status'].capitalize()}. Other values may fit better."
        return Check("bad", "Search", text)
    starts = result["starts"]
    return Check(
        "good", "Search", "Converged." if starts < 2 else f"Converged; best of {starts:,} starts."
    )


def _misses(quantities: Collection[str]) -> Check:
    text = f"The model misses {named(quantities)} by more than noise, so its constants may mislead."
    return Check("bad", "Residuals", text)


def _residuals(result: Mapping[str, Any]) -> Check:
    if missed := [each["quantity"] for each in result["lack_of_fit_evidence"]]:
        return _misses(missed)
    dof = result["degrees_of_freedom"]
    if (result["n_observations"] - len(result["parameters"]) if dof is None else dof) < _FEWEST_DOF:
        return _TOO_FEW
    count = counted(result["n_observations"], "observation")
    return Check("good", "Residuals", f"No test finds more than noise in the {count}.")


def _constants(result: Mapping[str, Any]) -> Check:
    entries = result["parameters"]
    if unfixed := [name for name, each in entries.items() if each["identifiable"] is False]:
        return Check("doubt", "Constants", f"The data do not fix {named(unfixed)}.")
    if unknown := [name for name, each in entries.items() if not each["method"]]:
        if len(unknown) == len(entries):
            return Check("doubt", "Constants", "There are no intervals.")
        return Check("open", "Constants", f"There is no interval for {named(unknown)}.")
    if not entries:
        return Check("open", "Constants", "")
    reach = {name: _reach(each) for name, each in entries.items()}
    if vague := [name for name in reach if reach[name] > _VAGUE]:
        text = f"The 95% interval of {named(vague)} reaches further than the value's own size."
        return Check("doubt", "Constants", text)
    worst = max(reach, key=reach.__getitem__)
    share = f"{100 * reach[worst]:.{0 if reach[worst] >= 0.1 else 1}f}%"
    within = f"to within {share if reach[worst] >= 0.001 else '0.1%'}"
    if len(entries) == 1:
        return Check("good", "Constants", f"The data fix {worst} {within}, at 95% confidence.")
    every = "both" if len(entries) == 2 else f"all {len(entries):,}"
    text = f"The data fix {every} {within}, at 95% confidence."
    return Check("good", "Constants", f"{text} The least sure is {worst}.")


def _reach(entry: Mapping[str, Any]) -> float:
    """How far an interval reaches from its value, as a share of it."""
    value, ends = entry["value"], entry["ci95"]
    if not value or None in ends:
        return math.inf
    return max(abs(end / value - 1) for end in ends)


def _prediction(result: Mapping[str, Any], scores: Scores) -> Check:
    """By the worse of cross-validation and held-out experiments."""
    found = []
    if left_out := result.get("cross_validation"):
        # A new run lacks the random effects that the fitted ones have, and its interval allows so.
        ratio = None if "random_effects" in result else _worst_ratio(scores.left_out, scores.fitted)
        is_exact = left_out["method"] == REFITS
        which = "Left out in turn, the fitted" if is_exact else "By a linear estimate, new"
        found.append(_on_others(which, ratio, left_out["coverage"], left_out["failed"]))
    found.append(_on_others("Held-out", _worst_ratio(scores.held_out, scores.fitted), None, ()))
    if not (found := [check for check in found if check.text]):
        how = "With several experiments, --cv or --holdout does that."
        return Check("open", "Prediction", f"Not tested on other experiments. {how}")
    grade: Grade = "doubt" if any(check.grade == "doubt" for check in found) else "good"
    return Check(grade, "Prediction", " ".join(check.text for check in found))


def _worst_ratio(others: Errors, fitted: Errors) -> tuple[float, str] | None:
    """With the quantity that has it."""
    return max(((x / fitted[n], n) for n, x in others.items() if fitted.get(n)), default=None)


def _on_others(
    which: str, ratio: tuple[float, str] | None, coverage: float | None, failed: Collection[str]
) -> Check:
    sentences, is_poor = [], bool(failed)
    if ratio:
        times = f"{ratio[0]:.1f}" if ratio[0] < 100 else number(ratio[0], 3)
        sentences.append(f"{which} experiments have {times} times the fit's error in {ratio[1]}.")
        is_poor |= ratio[0] > _WORSE
    if coverage is not None:
        sentences.append(f"{coverage:.0%} of left-out values lie in their 95% interval.")
        is_poor |= coverage < _LEAST_COVERAGE
    if failed:
        sentences.append(f"There is no prediction for {named(failed)}.")
    return Check("doubt" if is_poor else "good", "Prediction", " ".join(sentences))


def of_comparison(
    result: Mapping[str, Any], of_best: Mapping[str, Any], notes: Sequence[str]
) -> Answer:
    """From the `to_dict()` of a comparison and of its best fit, and the `notes` on the table."""
    best, *others = result["models"]
    tied = [each["name"] for each in result["models"] if each["tied"]]
    verdict = f"No clear winner among {named(tied)}" if tied[1:] else f"Best model: {best['name']}"
    checks = []
    if others:
        gap = f"The next, {others[0]['name']}, is {others[0]['delta_aic']:,.1f} behind in AIC."
        checks.append(Check("doubt" if others[0]["tied"] else "good", "Ranking", gap))
    if best["lack_of_fit"]:
        checks.append(Check("bad", "Residuals", f"{best['name']} misses by more than noise."))
        verdict = "Lack of fit: even the best model misses the data"
    else:
        own = _residuals(of_best), _constants(of_best)
        checks += [x._replace(text=f"Under {best['name']}: {x.text}") for x in own if x.text]
    if failed := list(result["failed"]):
        checks.append(Check("doubt", "Not ranked", f"{named(failed)}."))
    is_doubtful = result["warnings"] or any(check.grade == "doubt" for check in checks)
    grade = "bad" if best["lack_of_fit"] else "doubt" if is_doubtful else "good"
    return Answer(grade, verdict, checks, [*result["warnings"], *notes])


def of_posterior(
    result: Mapping[str, Any],
    converged: bool,
    missed: Collection[str],
    dof: int,
    notes: Collection[str],
) -> Answer:
    """From a posterior's `to_dict()`, and the quantities that its best fit has `missed`.

    `dof` is the number of measurements less that of the constants. Of its warnings, `notes`
    only say what was assumed.
    """
    drawn = f"{counted(result['chains'], 'chain')} of {counted(result['draws'], 'draw')}"
    warnings = result["warnings"]
    if not converged:
        check = Check("bad", "Chains", f"{drawn}, which disagree by R-hat.")
        return Answer("bad", "Not converged: do not rely on these draws", [check], warnings)
    divergences = counted(result["divergences"], "divergence")
    checks = [
        Check("good", "Chains", f"{drawn}, which agree by R-hat."),
        Check("doubt" if result["divergences"] else "good", "Steps", f"{divergences}."),
    ]
    if missed:
        headline = "Lack of fit: do not rely on this posterior"
        return Answer("bad", headline, [*checks, _misses(missed)], warnings)
    sound = Check("good", "Residuals", "No test finds more than noise under the best fit.")
    checks.append(_TOO_FEW if dof < _FEWEST_DOF else sound)
    return _graded("this posterior", checks, warnings, notes)


def at_risk(limits: Sequence[Mapping[str, Any]], confidence: float | None) -> list[str]:
    """The claims that hold as fitted but may well fail, unless that risk was asked for."""
    judged = [x for x in limits if x["holds"] and x["probability"] is not None]
    return [x["claim"] for x in judged if x["probability"] < _LIKELY and confidence is None]


def of_recipe(result: Mapping[str, Any], is_optimal: bool, outcome: str) -> Answer:
    """From a recipe's `to_dict()`, and the sentence on what it achieves."""
    limits = result["constraints"]
    broken = [each["claim"] for each in limits if not each["holds"]]
    if broken:
        kept = Check("bad", "Limits", f"It breaks {named(broken)}.")
    elif risky := at_risk(limits, result["confidence"]):
        kept = Check("doubt", "Limits", f"It keeps {named(risky)} only if the fit is exact.")
    else:
        kept = Check("good", "Limits", "It keeps them all." if limits else "")
    checks = [
        Check("good" if is_optimal else "bad", "Search", f"{result['status'].capitalize()}."),
        Check("open", "Result", outcome),
        kept,
    ]
    if is_optimal and not broken:
        return _graded("this recipe", checks, result["warnings"])
    headline = "This recipe breaks its limits" if broken else "This recipe may not be the best"
    return Answer("bad", headline, [x for x in checks if x.text], result["warnings"])
