"""What a fit says about its learned rates, for the JSON and in words."""

from collections.abc import Collection, Mapping
from typing import Any

from hybridmodels.data.dataset import listing
from hybridmodels.equations.declarations import CORRECTION
from hybridmodels.models import Model
from hybridmodels.models.gates import gate_widths, is_learned
from hybridmodels.models.signs import is_nonnegative
from hybridmodels.predictors import learned_predictors
from hybridmodels.predictors.readout import dependences
from hybridmodels.uncertainty.departures import Departure

from .sections import Section, number

_ALIKE = 0.15  # two orders that differ by less are given as one; so are slopes, by this share


def learned_to_dict(
    model: Model, departures: Mapping[str, list[Departure] | None], unvaried: Collection[str]
) -> dict[str, Any]:
    """By rate: how it depends on its `inputs`, what it `vanishes_with`, and if it is `near` one."""
    found = {}
    for name, rate in learned_predictors(model.predictors):
        entry: dict[str, Any] = {
            "inputs": {
                key: {"kind": "not varied"} if key in unvaried else each._asdict()
                for key, each in dependences(rate).items()
            },
            "vanishes_with": [rate.input_keys[i] for i in rate.vanishing],
        }
        if (whole := name.removesuffix(CORRECTION)) in departures:
            name, places = whole, departures[whole]
            entry["formula_is_enough"] = places is None
            entry["departures"] = [
                each._asdict() | {"ci95": list(each.ci95)} for each in places or ()
            ]
        found[name] = entry
    return found


def learned_section(model: Model, rates: Mapping[str, Mapping[str, Any]]) -> Section:
    """`rates` is from `learned_to_dict`."""
    notes = []
    for name, entry in rates.items():
        if "formula_is_enough" in entry:
            notes.append(_verdict(name, entry))
        if entry["inputs"]:
            parts = (_dependence(key, each) for key, each in entry["inputs"].items())
            notes.append(f"{name}: {'; '.join(parts)}.")
        if entry["vanishes_with"]:
            notes.append(f"{name} falls to 0 with {' or '.join(entry['vanishes_with'])}.")
    widths = _gates_in_use(model)
    if widths:
        limits = ", ".join(f"{number(width, 2)} of {name}" for name, width in widths.items())
        notes.append(
            f"A learned rate would use up {listing(list(widths))} even where there is none, so its "
            f"reaction is slowed below about {limits}."
        )
    return Section("Learned rates", notes=notes)


def _gates_in_use(model: Model) -> dict[str, float]:
    """The widths of those species that a learned reaction can consume."""
    system, used = model.equations, set()
    if system is None:
        return {}
    for reaction in (each for each in system.reactions if is_learned(system, each)):
        used |= reaction.reactants.keys()
        if not is_nonnegative(system, reaction.rate, [*system.species, *system.inputs]):
            used |= reaction.products.keys()
    return {name: x for name, x in gate_widths(system, model.predictors).items() if name in used}


def _verdict(name: str, entry: Mapping[str, Any]) -> str:
    if entry["formula_is_enough"]:
        return f"The formula for {name} is enough: the data ask for no correction."
    places = [
        f"{number(each['factor'], 3)} times the formula ({number(each['ci95'][0], 3)} to "
        f"{number(each['ci95'][1], 3)}) at "
        + ", ".join(f"{key} = {number(x, 3)}" for key, x in each["at"].items())
        for each in entry["departures"]
    ]
    where = f" The rate is {', and '.join(places)}." if places else ""
    return f"The formula for {name} is not enough.{where}"


def _dependence(key: str, each: Mapping[str, Any]) -> str:
    """Such as `order 1 to 0.2 in S`: from the low end of the data to the high end."""
    if each["kind"] == "not varied":
        return f"{key} did not vary, so its effect is unknown"
    kind, ends = each["kind"], [each["first"], each["middle"], each["last"]]
    if kind == "none":
        return f"no effect of {key}"
    size = 1.0 if kind == "order" else max(map(abs, ends))
    values, alike = ends, _ALIKE * size
    if max(ends) - min(ends) < alike:
        values = [each["overall"]]
    elif min(ends[::2]) - alike < ends[1] < max(ends[::2]) + alike:
        values = ends[::2]
    if kind == "order":
        return f"order {' to '.join(f'{round(x, 2) + 0.0:g}' for x in values)} in {key}"
    if kind == "slope":
        return f"slope {' to '.join(number(x, 3) for x in values)} in {key}"
    energies = " to ".join(number(x / 1000, 3) for x in values)
    return f"{kind} {energies} kJ/mol, with {key} in {each['unit']}"
