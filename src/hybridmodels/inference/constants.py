"""The constants of a model among the unknowns."""

from .problem import Problem


def constant_places(problem: Problem) -> dict[str, int]:
    """Where the model's own constants are, by label; those of a text model in its order."""
    unknowns, system = problem.unknowns, problem.model.equations
    places = {label: i for label, i in unknowns.index.items() if label not in unknowns.unnamed}
    if system is None:
        return places
    rank = {name: i for i, name in enumerate(system.constants)}
    return dict(sorted(places.items(), key=lambda item: rank.get(unknowns.declared[item[0]], 0)))
