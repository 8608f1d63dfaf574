"""What a saved fit holds. Everything is stored by name, since later releases must read it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import GetAttrKey, SequenceKey

from hybridmodels.data import Dataset
from hybridmodels.data.dataset import read_only
from hybridmodels.equations import Distribution, Dose, ModelError, parse, parse_expression
from hybridmodels.equations.writing import algebraic_text, event_text
from hybridmodels.expressions import Expr, to_text
from hybridmodels.inference.latent import LatentNormal
from hybridmodels.inference.objective_priors import ObjectivePrior
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.unknowns import Unknowns
from hybridmodels.models import Model
from hybridmodels.predictors import MLPPredictor
from hybridmodels.solvers import Solver
from hybridmodels.uncertainty.bootstrap import Bootstrap
from hybridmodels.uncertainty.cross_validation import CrossValidation
from hybridmodels.uncertainty.profiles import Profile

from . import trees
from .archive import ArchiveReader, ArchiveWriter, FormatError
from .saved_folds import read_refits, write_refits
from .saved_intervals import read_intervals, write_intervals

Losses = Sequence[tuple[float, np.ndarray]]
"""Pairs of a loss and the unknowns that have it."""

_REGIMEN = "duration", "period", "until"
_OF_THE_PRIOR = {"mean": 0.0, "precision": 0.0, "spread": 0.0, "widening": 1.0}
"""The fields of `LatentNormal` that a fit sets, with their values for a constant."""


_NAMING_FILES = ("summary", "source", "notes", "unreadable", "tables", "checksums", "failed")


class Saved(NamedTuple):
    problem: Problem
    x: np.ndarray
    status: str
    predicted: np.ndarray
    """At `problem.observations`."""
    path: Losses
    optima: Losses
    counts: Mapping[str, int]
    held_out: "Saved | None" = None
    profiles: Mapping[str, Profile] | None = None
    resampled: Bootstrap | None = None
    refits: CrossValidation | None = None
    options: str = ""
    """Those of the fit, in words for its report."""
    version: str = ""
    """Of the release that made the fit; by default the running one."""


def write_fit(
    path: str | os.PathLike[str],
    fit: Saved,
    summary: Mapping[str, Any],
    without_folders: Callable[[str], str],
) -> None:
    """Save a fit as a .hmfit archive: its model, solver, data, results and a readable `summary`."""
    writer = ArchiveWriter()
    document = {
        "written_by": version("hybridmodels"),
        "fitted_by": fit.version or version("hybridmodels"),
        "options": fit.options,
        "summary": summary,
        "model": _write_model(fit.problem.model, writer),
        "solver": _write_solver(fit.problem.solver),
        "fit": _write_result(fit, writer, ""),
    }
    document |= write_intervals(fit.profiles or {}, fit.resampled, writer)
    document |= write_refits(fit.refits, writer)
    if fit.held_out:
        document["held_out"] = _write_result(fit.held_out, writer, "held_out/")
    writer.write(path, _reworded(document, without_folders))


def _reworded(value: Any, reword: Callable[[str], str], names_files: bool = False) -> Any:
    """JSON, with all text reworded under those keys that may name the user's files."""
    if isinstance(value, Mapping):
        return {
            reword(key) if names_files else key: _reworded(
                each, reword, names_files or key in _NAMING_FILES
            )
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [_reworded(each, reword, names_files) for each in value]
    return reword(value) if names_files and isinstance(value, str) else value


def read_fit(path: str | os.PathLike[str], code: Mapping[str, Any]) -> Saved:
    """Read a .hmfit archive.

    `code` has what a file cannot hold: simulate_fn, observe, y0, predictors or solver.
    """
    reader = ArchiveReader(path)
    with reader.checking():
        model = _read_model(reader.document["model"], reader, code)
        solver = code.get("solver") or _read_solver(reader.document["solver"], reader)
    fit = _read_result(reader, "fit", model, solver)
    profiles, resampled = read_intervals(reader, fit.problem)
    refits = read_refits(reader, fit.problem)
    fit = fit._replace(profiles=profiles, resampled=resampled, refits=refits)
    release = reader.document.get("fitted_by", reader.document.get("written_by", ""))
    fit = fit._replace(options=str(reader.document.get("options", "")), version=str(release))
    if "held_out" not in reader.document:
        return fit
    held_out = _read_result(reader, "held_out", fit.problem.model_at(fit.x), solver)
    return fit._replace(held_out=held_out._replace(problem=held_out.problem.with_effects_held()))


def _write_model(model: Model, writer: ArchiveWriter) -> dict[str, Any]:
    """The model as JSON, with its arrays put into `writer`.

    A text model is kept as its text. Of a Python model, the functions are only named, under "code".
    """
    saved: dict[str, Any] = {"predictors": trees.encode(model.predictors, writer)}
    if system := model.equations:
        # The user's own text has their comments, but a system can have been changed since.
        text = system.text if parse(system.text) == system else system.to_text()
        return {"text": text, "source": system.source} | saved

    def distributions(named: Mapping[str, Distribution]) -> dict[str, Any]:
        return {n: {"family": d.family, "args": [*map(to_text, d.args)]} for n, d in named.items()}

    return saved | {
        "code": [n for n in ("simulate_fn", "observe", "y0") if callable(getattr(model, n))],
        "states": model.states,
        "y0": None if callable(model.y0) else dict(zip(model.states, model.y0)),
        "noise": distributions(model.noise),
        "priors": distributions(model.priors),
        "hold": model.hold,
        "events": [*map(event_text, model.events)],
        "algebraic": [*map(algebraic_text, model.algebraic)],
        "derived": {name: to_text(expr) for name, expr in model.derived.items()},
        "doses": [
            {
                "state": dose.state,
                "amount": to_text(dose.amount),
                "times": [*map(to_text, dose.times)],
                "column": dose.column,
                "steady": dose.steady,
            }
            | {key: to_text(x) for key in _REGIMEN if (x := getattr(dose, key)) is not None}
            for dose in model.doses
        ],
    }


def _read_model(saved: Mapping[str, Any], reader: ArchiveReader, code: Mapping[str, Any]) -> Model:
    """Rebuild a model from its JSON, with the user's functions and predictors from `code`."""
    if missing := [name for name in saved.get("code", ()) if name not in code]:
        arguments = ", ".join(f"{name}=..." for name in saved["code"])
        raise FormatError(
            f"{reader.path} is the fit of a Python model, whose {' and '.join(missing)} a file "
            f"cannot hold. Load it in Python with hm.load(path, {arguments})."
        )
    users_predictors = [code["predictors"]] if "predictors" in code else []
    predictors = trees.decode(saved["predictors"], reader, *users_predictors)
    if "text" in saved:
        try:
            model = Model.parse(saved["text"], saved["source"])
        except ModelError:  # an earlier release took every 6PG for six of PG
            model = Model.parse(_TOUCHING.sub(r"\1 ", saved["text"]), saved["source"])
        return replace(model, predictors=predictors)

    def expressions(texts: Sequence[str]) -> tuple[Expr, ...]:
        return tuple(map(parse_expression, texts))

    def distributions(named: Mapping[str, Any]) -> dict[str, Distribution]:
        return {n: Distribution(d["family"], expressions(d["args"])) for n, d in named.items()}

    functions = {"y0": saved["y0"]} | {name: code[name] for name in saved["code"]}
    return Model(
        predictors,
        states=saved["states"],
        noise=distributions(saved["noise"]),
        priors=distributions(saved["priors"]),
        hold=saved["hold"],
        events=saved.get("events", ()),
        algebraic=saved.get("algebraic", ()),
        derived={name: str(text) for name, text in saved.get("derived", {}).items()},
        doses=[
            Dose(
                d["state"],
                parse_expression(d["amount"]),
                expressions(d["times"]),
                d["column"],
                steady=bool(d.get("steady")),
                **{key: parse_expression(d[key]) for key in _REGIMEN if key in d},
            )
            for d in saved["doses"]
        ],
        **functions,
    )


def _stock_methods() -> dict[str, Any]:
    """The solver classes that a file may name."""
    import diffrax

    from hybridmodels.solvers.diffrax_methods import Rosenbrock

    names = ("Bosh3", "Dopri5", "Dopri8", "Heun", "Tsit5", "Kvaerno3", "Kvaerno4", "Kvaerno5")
    return {name: getattr(diffrax, name) for name in names} | {"Rosenbrock": Rosenbrock}


def _write_solver(solver: Solver) -> dict[str, Any]:
    """The solver's settings as JSON. A method that its class name would not rebuild is None."""
    method = solver.method
    if not isinstance(method, str):
        stock = _stock_methods().get(type(method).__name__)
        method = type(method).__name__ if stock and repr(stock()) == repr(method) else None
    return {
        "method": method,
        "rtol": solver.rtol,
        "atol": solver.atol,
        "max_steps": solver.max_steps,
        "calculus": solver.calculus,
        "dt": solver.dt,
    }


def _read_solver(saved: Mapping[str, Any], reader: ArchiveReader) -> Solver:
    """The solver from its saved settings. A method of the user's own is refused."""
    if (method := saved["method"]) is None:
        raise FormatError(
            f"{reader.path} was fitted with a solver method of your own, which a file cannot hold. "
            "Load it in Python with hm.load(path, solver=hm.Solver(...))."
        )
    if method not in ("auto", "explicit", "stiff"):
        method = _stock_methods()[method]()
    calculus = {name: saved[name] for name in ("calculus", "dt") if name in saved}
    return Solver(method, saved["rtol"], saved["atol"], saved["max_steps"], **calculus)


_TOUCHING = re.compile(r"(?<![\w.`])(\d+)(?=[^\W\d])(?![eE][-+]?\d)")
_NAMES_IN_DATA = ("compartments", "origins", "named_by", "splits", "conditions", "merged")


def _write_data(data: Dataset, writer: ArchiveWriter, prefix: str) -> dict[str, Any]:
    """The table of measurements as JSON, in which each array is the name of an archive member.

    The arrays are put into `writer`, under names that start with `prefix`, which ends in a slash.
    """
    return {
        "experiments": data.names,
        "rows": np.diff(data.offsets),  # how many each experiment has
        "time": writer.put(f"{prefix}time", data.time),
        "columns": {n: writer.put(f"{prefix}columns/{n}", x) for n, x in data.columns.items()},
        # Masks of the cells that give only a detection limit, as `<0.05` does.
        "below": {n: writer.put(f"{prefix}below/{n}", x) for n, x in data.below.items()},
        "above": {n: writer.put(f"{prefix}above/{n}", x) for n, x in data.above.items()},
        "lines": writer.put(f"{prefix}lines", data.lines),  # each row's number in its source file
        "units": data.units,
        "time_origin": data.time_origin,
        "unreadable": data.unreadable,  # for each column that held no numbers, the error
        "notes": data.notes,
        "source": data.source,
        "line_word": data.line_word,  # what messages call a row of the source: "line" or "row"
        "labels": data.labels,
        "is_named": data.is_named,
        "dosing": data.dosing,
        **{key: getattr(data, key) for key in _NAMES_IN_DATA},
        "tables": data.tables,
        "checksums": data.checksums,
        "read_with": data.read_with,
    }


def _read_data(saved: Mapping[str, Any], reader: ArchiveReader) -> Dataset:
    """The table of measurements from its saved JSON, and from the arrays that this names."""
    names = tuple(map(str, saved["experiments"]))
    offsets = np.cumsum([0, *saved["rows"]], dtype=int)
    labels = {
        column: tuple(tuple(map(str, own)) for own in each)
        for column, each in saved.get("labels", {}).items()
    }
    lists: dict[str, Any] = {key: tuple(map(str, saved.get(key, ()))) for key in _NAMES_IN_DATA}
    by_experiment = [saved["rows"], *labels.values(), lists["origins"] or names]
    if {*map(len, by_experiment)} != {len(names)} or min(saved["rows"]) < 1:
        raise ValueError("its experiments and rows disagree")

    def column(member: str, dtype: type = float) -> np.ndarray:
        return read_only(reader.get(member, (offsets[-1],)).astype(dtype))

    return Dataset(
        names=names,
        offsets=read_only(offsets),
        time=column(saved["time"]),
        columns={name: column(member) for name, member in saved["columns"].items()},
        below={name: column(member, bool) for name, member in saved["below"].items()},
        lines=read_only(reader.get(saved["lines"]).astype(np.int64)),
        units=dict(saved["units"]),
        time_origin=saved["time_origin"],
        unreadable=dict(saved["unreadable"]),
        notes=tuple(saved["notes"]),
        source=saved["source"],
        line_word=saved["line_word"],
        labels=labels,
        is_named=bool(saved.get("is_named", True)),
        above={name: column(member, bool) for name, member in saved.get("above", {}).items()},
        dosing=dict(saved.get("dosing", {})),
        tables=tuple((str(a), str(b), int(n)) for a, b, n in saved.get("tables", ())),
        checksums={path: str(x) for path, x in saved.get("checksums", {}).items()},
        read_with={name: str(x) for name, x in saved.get("read_with", {}).items()},
        **lists,
    )


def _layout(unknowns: Unknowns) -> dict[str, np.ndarray]:
    """For each named part of the unknowns, its indices in their flat vector, in its own shape.

    A constant that is fitted per experiment has one index for each experiment.
    """
    places, found, first = np.arange(len(unknowns)), {}, 0
    for entry in unknowns.entries:
        found[entry.name] = places[first : first + entry.value.size].reshape(entry.value.shape)
        first += entry.value.size
    for entry, at in zip(unknowns.local_entries, unknowns.split(places)[1].T):
        found[f"{entry.name} in each experiment" if unknowns.is_tied[at[0]] else entry.name] = at
    if len(found) < len(unknowns.entries) + len(unknowns.local_entries):
        raise FormatError("Two parts of the predictors have one name. Use keys without dots.")
    return found


def _write_result(fit: Saved, writer: ArchiveWriter, folder: str) -> dict[str, Any]:
    """The data, fitted values, predictions and search history of a fit, as JSON.

    Its arrays are put into `writer`, under names that start with `folder`: "" or "held_out/".
    """
    problem, layout = fit.problem, _layout(fit.problem.unknowns)
    # Nothing reads the weights along the way, and they would be most of the file.
    constants = [name for name, at in layout.items() if not problem.unknowns.network[at].any()]
    weights = [name for name in layout if name not in constants]

    def put_by_name(part: str, x: np.ndarray, names: Iterable[str] = layout) -> dict[str, str]:
        """Store each named part of `x`, whose last axis is the unknowns; give their members."""
        return {name: writer.put(f"{folder}{part}/{name}", x[..., layout[name]]) for name in names}

    def put_losses(part: str, pairs: Losses, names: Iterable[str]) -> dict[str, Any]:
        """Store pairs of a loss and its unknowns, of which only the parts `names` are kept."""
        table = np.array([x for _, x in pairs]).reshape(len(pairs), len(fit.x))
        loss = writer.put(f"{folder}{part}/loss", [value for value, _ in pairs])
        return {"loss": loss, "values": put_by_name(f"{part}/values", table, names)}

    priors = problem.objective_priors
    predicted = np.full((len(problem.noise), len(problem.data.time)), np.nan)
    predicted[problem.observations.quantity, problem.observations.row] = fit.predicted
    return {
        "status": fit.status,
        "data": _write_data(problem.data, writer, f"{folder}data/"),
        "values": put_by_name("values", fit.x),
        "free": put_by_name("free", problem.space.free, () if problem.space.free.all() else layout),
        "prior": {
            part: put_by_name(f"prior/{part}", getattr(problem.latent, part), weights)
            for part in _OF_THE_PRIOR
        },
        "predicted": {
            name: writer.put(f"{folder}predicted/{name}", column)
            for name, column in zip(problem.noise, predicted)
        },
        "history": put_losses("history", fit.path, constants),
        "optima": put_losses("optima", fit.optima, layout),
        "counts": fit.counts,
        "objective_priors": priors and {name: each._asdict() for name, each in priors.items()},
    } | _write_exact(problem, writer, folder)


def _write_exact(problem: Problem, writer: ArchiveWriter, folder: str) -> dict[str, Any]:
    """The JSON entry that lists, for each quantity, the rows taken to have no noise; or nothing."""
    observations = problem.observations
    if observations.exact is None:
        return {}
    rows = {
        n: observations.row[observations.exact & (observations.quantity == q)]
        for q, n in enumerate(problem.noise)
    }
    return {"exact": {n: writer.put(f"{folder}exact/{n}", own) for n, own in rows.items()}}


def _read_exact(saved: Mapping[str, Any], reader: ArchiveReader, problem: Problem) -> Problem:
    """The problem with those observations marked as free of noise that the saved fit lists."""
    if "exact" not in saved:
        return problem
    observations, exact = problem.observations, np.zeros(len(problem.observations.row), bool)
    for q, name in enumerate(problem.noise):
        exact |= (observations.quantity == q) & np.isin(
            observations.row, reader.get(saved["exact"][name])
        )
    return problem.with_observations(exact=exact)


def _read_priors(saved: Any, model: Model) -> dict[str, ObjectivePrior] | None:
    """The objective priors of a PEtab problem, by constant."""
    if saved is None:
        return None
    found = {}
    for name, each in saved.items():
        args, factor = tuple(map(float, each["args"])), float(each["log_factor"])
        found[name] = ObjectivePrior(each["family"], args, bool(each["of_logarithm"]), factor)
        if name not in model.priors or not np.isfinite(found[name].law().median()):
            raise ValueError(f"its prior of {name!r} is impossible")
    return found


def _prior_of_version_1(
    problem: Problem, saved: Mapping[str, Any], mean: np.ndarray
) -> LatentNormal:
    """It had one precision, in units of 256 for the last layer of an `MLPPredictor`.

    Errors took that to be 1,000 times weaker.
    """
    precision = np.full(len(mean), float(saved["penalty"]))
    for path, node in jax.tree.leaves_with_path(
        problem.model.predictors, lambda x: isinstance(x, MLPPredictor)
    ):
        for part in ("weights", "biases") if isinstance(node, MLPPredictor) else ():
            last = *path, GetAttrKey(part), SequenceKey(len(node.weights) - 1)
            name = jax.tree_util.keystr(last, simple=True, separator=".")
            precision[problem.unknowns.of_entry(name)] /= 256**2
    return problem.latent.fixed(precision, mean)._replace(widening=np.full(len(mean), 1000.0))


def _read_result(reader: ArchiveReader, key: str, model: Model, solver: Solver) -> Saved:
    """The entry `key` of the document, with its problem built anew from the model and the data."""
    with reader.checking():
        saved = reader.document[key]
        data = _read_data(saved["data"], reader)
        priors = _read_priors(saved.get("objective_priors"), model)
    problem = Problem.build(model, data, solver, objective_priors=priors)  # may run users' code
    layout, size = _layout(problem.unknowns), len(problem.unknowns)

    def get_by_name(
        members: Mapping[str, str], rows: tuple[int, ...] = (), fill: float = np.nan
    ) -> np.ndarray:
        """Unknowns from the arrays that hold them by name, with `fill` for any that are absent."""
        x = np.full((*rows, size), fill)
        for name, member in members.items():
            x[..., layout[name]] = reader.get(member, rows + layout[name].shape)
        return x

    def get_losses(part: Mapping[str, Any]) -> Losses:
        loss = reader.get(part["loss"])
        return list(zip(loss.tolist(), get_by_name(part["values"], loss.shape)))

    with reader.checking():
        # Older fits hold no noise sd for a column of few values. It follows from the residuals.
        known = {*saved["values"], *saved["predicted"], *problem.unknowns.unnamed}
        if different := sorted({*layout, *problem.noise} ^ known):
            raise FormatError(
                f"{reader.path} and the model disagree about {different[0]!r}: only one of them "
                "has it. Pass the code that the fit was made with."
            )
        free = get_by_name(saved["free"], fill=1.0) > 0
        if "prior" in saved:
            prior = {p: get_by_name(saved["prior"][p], fill=x) for p, x in _OF_THE_PRIOR.items()}
            least = np.min(
                [prior["precision"], prior["spread"], prior["widening"] - 1e-9], initial=0
            )
            if not (np.isfinite([*prior.values()]).all() and least >= 0):
                raise ValueError("its prior is impossible")
            latent = problem.latent._replace(**prior)
        else:
            latent = _prior_of_version_1(problem, saved, get_by_name(saved["anchor"], fill=1.0))
        problem = _read_exact(saved, reader, problem.with_space(free=free).with_latent(latent))
        predicted = [
            reader.get(saved["predicted"][name], data.time.shape) for name in problem.noise
        ]
        return Saved(
            problem=problem,
            x=get_by_name(saved["values"], fill=1.0),
            status=str(saved["status"]),
            predicted=np.array(predicted)[problem.observations.quantity, problem.observations.row],
            path=get_losses(saved["history"]),
            optima=get_losses(saved["optima"]),
            counts={name: int(count) for name, count in saved["counts"].items()},
        )
