"""A cluster and a checkpoint change where the work is done, and never its result."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from typer.testing import CliRunner

import hybridmodels as hm
from hybridmodels.cli import app, outputs
from hybridmodels.discovery.search.budget import Budget
from hybridmodels.discovery.tasks import odes, rates, relations
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers import multistart
from hybridmodels.runtime import checkpoints
from hybridmodels.runtime.workers import running

TEXT = "A -> B : k * A\nA(0) = a\nfit k = 0.3\nfit a = 5\n"
TIMES = np.arange(1.0, 9.0)
VALUES = 8 * np.exp(-0.5 * TIMES) + 0.02 * np.cos(5 * TIMES)
MODEL, DATA = hm.Model.parse(TEXT), hm.read_data([hm.Experiment(TIMES, {"A": VALUES})])


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
            # Even without a dashboard Dask serves health checks, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):  # fmt: skip
        for pid in (os.getpid(), *client.run(os.getpid).values()):
            sockets = psutil.Process(pid).net_connections()
            assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
        yield client


@pytest.fixture
def descents(monkeypatch):
    """Grows by one for each start that is computed in this process."""
    seen, descend = [], multistart.descend

    def counted(*args, **options):
        if options.get("tolerance") == 0.01:
            seen.append(args[1])
        return descend(*args, **options)

    monkeypatch.setattr(multistart, "descend", counted)
    monkeypatch.setattr(multistart, "lock_step_width", lambda *_: 1)  # as for a larger model
    return seen


def python_model(power=1.0, trace=lambda: None):
    def simulate_fn(predictors, ts, covariates, y0, solver):
        trace()
        return 8 * jnp.exp(-predictors["k"]() * ts**power)

    return hm.Model({"k": hm.Parameter(0.3, (0, None))}, simulate_fn, ("A",))


def optima(found):
    return [(value, x.tolist()) for value, x in found.optima]


def same(one, other):
    return (one.x == other.x).all() and optima(one.search) == optima(other.search)


def test_a_multistart_equals_the_local_one(client, descents):
    there = hm.fit(MODEL, DATA, starts=8, scheduler=client.scheduler.address)
    assert not descents
    assert same(there, hm.fit(MODEL, DATA, starts=8)) and len(descents) == 8
    assert there.to_dict()["parameters"]["k"]["value"] == pytest.approx(0.5, rel=0.01)


def test_a_network_travels(client, tmp_path):
    model = hm.Model.parse("A -> B : r * A\nA(0) = 8\nlearn r(A)\n")
    there = hm.fit(model, DATA, starts=2, steps=5, scheduler=client, checkpoint=tmp_path)
    assert same(there, hm.fit(model, DATA, starts=2, steps=5))


def test_each_worker_compiles_a_python_model_once(client, tmp_path):
    home = os.getpid()

    def trace():
        if os.getpid() != home:
            with (tmp_path / str(os.getpid())).open("a") as file:
                file.write("x")

    model = python_model(trace=trace)
    for seed in (0, 1):
        there = hm.fit(model, DATA, starts=12, seed=seed, scheduler=client)
        assert same(there, hm.fit(model, DATA, starts=12, seed=seed))
    # One trace shows that the worker has the same code, and the other is compiled.
    assert {file.read_text() for file in tmp_path.iterdir()} == {"xx"}


def test_profiles_and_resamples_equal_the_local_ones(client, tmp_path, monkeypatch):
    def intervals(**where):
        fit = hm.fit(MODEL, DATA, starts=1, profile=True, bootstrap=20, **where)
        profiles = [profile.to_dict() for profile in fit.profiles.values()]
        return profiles, fit.resampled.values["k"].tolist()

    local = intervals()
    for module in ("profiles", "bootstrap"):  # from here on, nothing is refitted in this process
        monkeypatch.setattr(f"hybridmodels.uncertainty.{module}.descend", None)
    assert intervals(scheduler=client, checkpoint=tmp_path) == local
    assert intervals(checkpoint=tmp_path) == local


def test_chains_equal_the_local_ones(client, tmp_path, monkeypatch):
    def draws(**where):
        return hm.sample(model, DATA, starts=1, chains=2, draws=20, warmup=100, **where).x

    model = python_model()
    local = draws()
    monkeypatch.setattr(
        "hybridmodels.uncertainty.mcmc.chains._COMPILING", None
    )  # no chain runs here
    assert (draws(scheduler=client, checkpoint=tmp_path) == local).all()
    assert (draws(checkpoint=tmp_path) == local).all()


def test_failed_starts_say_why(client):
    def simulate_fn(predictors, ts, covariates, y0, solver):
        return jnp.log(-predictors["k"]() * ts)

    model = replace(python_model(), simulate_fn=simulate_fn)
    with pytest.raises(hm.SolveError, match=r"All 3 starts failed.*nan"):
        hm.fit(model, DATA, starts=3, scheduler=client)


def test_a_model_that_cannot_travel_is_refused(client):
    lock = threading.Lock()
    with pytest.raises(ValueError, match="cannot be sent to the cluster"):
        hm.fit(python_model(trace=lambda: lock), DATA, starts=2, scheduler=client)


def test_an_interrupted_run_resumes(client, tmp_path, descents):
    problem = Problem.build(MODEL, DATA)
    # Or one worker could finish all other starts while the second compiles for the first.
    hm.fit(MODEL, DATA, starts=8, scheduler=client)

    def interrupt(what, done, total):
        if done == 5:
            raise KeyboardInterrupt

    with running(client, tmp_path):
        assert multistart.search(problem, 40, progress=interrupt).status == "interrupted"
    resumed = hm.fit(MODEL, DATA, starts=40, checkpoint=tmp_path)
    assert 0 < len(descents) <= 35
    assert same(resumed, hm.fit(MODEL, DATA, starts=40))


LONG = 3000  # seconds, so that a busy machine changes nothing
STEPS = np.linspace(0, 12, 40)
SWINGS = [hm.Experiment(STEPS, {"x": np.cos(2 * STEPS) + 0.01 * np.cos(STEPS**3)})]
LEARNS = hm.Model.parse("A -> B : r\nA(0) = 8\nlearn r(A)\n")
SEARCHES = {
    "reactions": lambda **more: hm.discover(DATA, reactions=True, **more),
    "stages": lambda **more: hm.discover(SWINGS, order=2, **more),
    "relation": lambda **more: hm.discover(DATA, order=0, forms="exp(-t/K)", **more),
    "explain": lambda **more: hm.explain(hm.fit(LEARNS, DATA, starts=1, steps=20), steps=9, **more),
}


@pytest.fixture
def refits(monkeypatch):
    """Grows by one for each formula that is refitted in this process."""
    seen = []
    for task in (rates.Rates, relations.Relation, odes.Trajectories):

        def counted(self, formula, *args, refit=task.refit):
            seen.append(formula)
            return refit(self, formula, *args)

        monkeypatch.setattr(task, "refit", counted)
    return seen


@pytest.mark.parametrize("kind", SEARCHES)
def test_a_search_equals_the_local_one(kind, client, tmp_path, refits):
    there = SEARCHES[kind](budget=LONG, scheduler=client, checkpoint=tmp_path).to_dict()
    assert SEARCHES[kind](budget=LONG, checkpoint=tmp_path).to_dict() == there
    assert there["candidates"] and not refits
    assert SEARCHES[kind](budget=LONG).to_dict() == there and refits


def test_a_search_does_not_depend_on_the_threads(monkeypatch):
    def found(cores):
        monkeypatch.setattr("hybridmodels.runtime.workers.cores", lambda: cores)
        return SEARCHES["stages"](budget=LONG, steps=20).to_dict()

    assert found(1) == found(3)


def test_each_worker_compiles_once_for_a_search(client):
    def compiled():
        from hybridmodels.models.model import _ON_WORKER

        models = [each for each in _ON_WORKER._kept.values() if "measured" in each]
        return sum(len(each["compiled"].programs) for each in models)

    before = client.run(compiled)
    hm.discover(
        [hm.Experiment(TIMES, {"A": VALUES, "B": 8 - VALUES, "C": VALUES**2})],
        budget=LONG, steps=30, scheduler=client,
    )  # fmt: skip
    assert max(count - before[worker] for worker, count in client.run(compiled).items()) == 1


def test_only_the_same_refits_are_resumed(tmp_path, refits):
    def computed(times=TIMES, values=VALUES):
        refits.clear()
        hm.discover([hm.Experiment(times, {"A": values})], budget=LONG, checkpoint=tmp_path)
        return len(refits)

    assert computed() and not computed()
    assert computed(values=VALUES + 1e-9 * TIMES) and computed(times=TIMES * (1 + 1e-9))


def test_a_search_outlives_a_worker(client, monkeypatch):
    local, count = SEARCHES["stages"](budget=LONG).to_dict(), Budget.count
    before = client.run(os.getpid)

    def end_a_worker(budget):
        count(budget)
        if budget.done == 2:
            busy = client.processing()
            os.kill(before[max(before, key=lambda worker: len(busy[worker]))], 9)

    monkeypatch.setattr(Budget, "count", end_a_worker)
    assert SEARCHES["stages"](budget=LONG, scheduler=client).to_dict() == local
    assert set(before) - set(client.nthreads())
    client.wait_for_workers(2)


def test_a_lost_worker_loses_no_result(client):
    problem, before = Problem.build(MODEL, DATA), client.run(os.getpid)

    def end_a_worker(what, done, total):
        if (what, done) == ("starts", 2):
            busy = client.processing()
            os.kill(before[max(before, key=lambda worker: len(busy[worker]))], 9)

    with running(client, None):
        there = multistart.search(problem, 100, progress=end_a_worker)
    assert set(before) - set(client.nthreads())
    assert optima(there) == optima(multistart.search(problem, 100)) and there.starts == 100


def test_only_the_same_work_is_resumed(tmp_path, descents):
    def computed(model=None, data=DATA, **options):
        descents.clear()
        hm.fit(model or python_model(), data, starts=3, checkpoint=tmp_path, **options)
        return len(descents)

    assert [computed(), computed()] == [3, 0]
    assert computed(python_model(power=1.01)) == 3
    assert computed(data=[hm.Experiment(TIMES, {"A": VALUES + 1e-9})]) == 3
    assert computed(data=[hm.Experiment(TIMES + 1e-9, {"A": VALUES})]) == 3
    assert computed(replace(python_model(), noise=0.1)) == 3
    assert computed(steps=20) == 3
    assert computed(seed=1) == 2  # the first start is the model's own


def test_a_damaged_line_is_computed_again(tmp_path, descents):
    first = hm.fit(MODEL, DATA, starts=4, checkpoint=tmp_path)
    (file,) = tmp_path.iterdir()
    assert all(json.loads(line.partition(" ")[2]) for line in file.read_text().split("\n")[1:])
    file.write_bytes(file.read_bytes()[:-20])
    for _ in range(2):
        assert same(first, hm.fit(MODEL, DATA, starts=4, checkpoint=tmp_path))
        assert len(descents) == 5


@pytest.fixture
def command(tmp_path):
    (tmp_path / "m.model").write_text(TEXT)
    (tmp_path / "d.csv").write_text("time,A\n" + "".join(map("{},{}\n".format, TIMES, VALUES)))
    start = ["fit", tmp_path / "m.model", tmp_path / "d.csv", "--json", "--starts", 6]
    return lambda *args: CliRunner().invoke(app, list(map(str, [*start, *args])))


def test_the_command_resumes_from_out(client, command, tmp_path, monkeypatch, descents):
    monkeypatch.setattr(outputs, "PATIENCE", 0.0)
    out, write = tmp_path / "out", checkpoints.CheckpointFile.write

    def write_and_interrupt(*args):
        write(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.CheckpointFile, "write", write_and_interrupt)
        assert command("--out", out, "--scheduler", client.scheduler.address).exit_code == 1
    resumed = command("--out", out, "--no-plot")
    assert len(descents) == 5 and not (out / "checkpoint").exists()
    assert json.loads(resumed.stdout) == json.loads(command().stdout)


def test_a_search_resumes_from_out(client, command, tmp_path, monkeypatch, refits):
    def discover(*args):
        refits.clear()
        start = ["discover", tmp_path / "d.csv", "--json", "--no-plot", "--budget", LONG]
        return json.loads(CliRunner().invoke(app, list(map(str, [*start, *args]))).stdout)

    monkeypatch.setattr(outputs, "PATIENCE", 0.0)
    whole, count, out = discover(), len(refits), tmp_path / "out"
    cut = discover("--out", out, "--steps", 4, "--scheduler", client.scheduler.address)
    assert "limit of 4 formulas" in cut["warnings"][0] and not refits
    assert discover("--out", out) == whole and 0 < len(refits) <= count - 4
    assert not (out / "checkpoint").exists()


def test_a_checkpoint_builds_only_our_own_records():
    with pytest.raises(ValueError, match="unknown 'os:terminal_size'"):
        checkpoints._decode({"os:terminal_size": [1, 2]})


def test_a_scheduler_that_does_not_answer(command, monkeypatch):
    monkeypatch.setattr("hybridmodels.runtime.cluster._TIMEOUT", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = command("--scheduler", f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    assert result.exit_code == 2 and "No Dask scheduler answers at" in result.stderr
    assert "must be an address" in command("--scheduler", "").stderr


def test_the_extra_is_named_when_it_is_missing(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "hybridmodels.runtime.cluster", raising=False)
    result = command("--scheduler", "")
    assert result.exit_code == 2 and "hybridmodels[cluster]" in result.stderr


def test_threads_import_none_of_this():
    code = "import sys, hybridmodels.api.fitting; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"distributed", "hybridmodels.runtime.checkpoints"} & set(modules)
