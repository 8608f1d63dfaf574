import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybridmodels as hm
from hybridmodels.formats import archive, trees

# Written by release 0.1 from the closed forms below. Every later release must read them, so they
# are never written again.
FIXTURES = Path(__file__).parent / "fixtures"
MECHANISTIC, HYBRID = FIXTURES / "mechanistic.hmfit", FIXTURES / "hybrid.hmfit"


def test_the_mechanistic_fixture_still_loads():
    fit = hm.load(MECHANISTIC)
    assert fit.parameters == pytest.approx({"k": 0.3, "V[one]": 2, "V[two]": 4}, rel=1e-5)
    assert fit.held_out.parameters["V[three]"] == pytest.approx(5, rel=1e-5)
    assert (fit.status, fit.solver.rtol, fit.metrics["c"]["below_limit"]) == ("converged", 1e-9, 2)
    assert fit.data.units == {"time": "h", "c": "mg/L"}
    assert "# One compartment" in str(fit.model)
    expected = 10 * np.exp(-0.3 * 2.5) / np.array([2, 4])
    assert fit.predict(times=[2.5])["c"] == pytest.approx(expected, rel=1e-5)


def test_the_hybrid_fixture_still_loads():
    fit = hm.load(HYBRID)
    amounts = np.array([0.5, 1.0, 1.5])
    assert fit.predictors["r"]({"A": amounts}) == pytest.approx(0.5 * amounts**2, rel=0.03)
    with zipfile.ZipFile(HYBRID) as file:
        then = np.load(io.BytesIO(file.read("predicted/A.npy")))
    assert fit.predict()["A"] == pytest.approx(then, rel=1e-6)
    assert then == pytest.approx(2 / (1 + fit.data.time), abs=0.01)


@pytest.fixture(scope="module")
def refitted():
    old = hm.load(HYBRID)
    return hm.fit(old.model, old.data, steps=3, penalty=0.25, solver=hm.Solver(rtol=1e-7))


def test_everything_comes_back(refitted, tmp_path):
    refitted.save(tmp_path / "a.hmfit")
    loaded = hm.load(tmp_path / "a.hmfit")
    assert (loaded.status, loaded.solver) == (refitted.status, refitted.solver)
    np.testing.assert_array_equal(
        loaded.problem.latent.precision, refitted.problem.latent.precision
    )
    np.testing.assert_array_equal(loaded.problem.latent.mean, refitted.problem.latent.mean)
    np.testing.assert_array_equal(loaded.x, refitted.x)
    np.testing.assert_equal(loaded.history, refitted.history)
    np.testing.assert_equal(vars(loaded.data), vars(refitted.data))
    assert str(loaded) == str(refitted)
    with zipfile.ZipFile(tmp_path / "a.hmfit") as file:
        document = json.loads(file.read("fit.json"), parse_constant=pytest.fail)
        arrays = [np.load(io.BytesIO(file.read(name))) for name in file.namelist()[1:]]
    assert document["summary"]["sum_of_squares"] == refitted.sum_of_squares
    assert {array.dtype for array in arrays} == {np.dtype("float64")}


def test_a_new_process_predicts_the_same_values(refitted, tmp_path):
    refitted.save(tmp_path / "a.hmfit")
    command = ["simulate", str(tmp_path / "a.hmfit"), "--json"]
    printed = subprocess.check_output([sys.executable, "-m", "hybridmodels", *command])
    assert json.loads(printed) == refitted.predict().to_dict()


def test_a_failed_save_leaves_the_old_file(refitted, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.hmfit").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*a\.hmfit"):
        refitted.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


class Own(eqx.Module):
    layer: eqx.nn.MLP
    offset: hm.Parameter


def predictors(width=2, key=0):
    net = hm.NeuralNPolynomial(hm.MLPPredictor(1, 2, 2, 1, "silu", key=key), (1, 2))
    rate = hm.BoundedPredictor(net, "T", (290, 320), hm.BoundScaler((0.01, None), "log"))
    layer = eqx.nn.MLP("scalar", "scalar", width, 1, key=jax.random.key(key))
    return {"rates": [rate], "own": (Own(layer, hm.Parameter(1.0, (0, 9), per_experiment=True)),)}


def simulate_fn(p, ts, covariates, y0, solver):
    k = p["rates"][0](covariates) * jnp.exp(p["own"][0].layer(covariates["T"] / 300))
    return y0 * jnp.exp(-k * ts)[:, None]


def y0(p, covariates):
    return [p["own"][0].offset()]


def observe(p, t, y, covariates):
    return {"twice": 2 * y[0]}


CODE = {"simulate_fn": simulate_fn, "y0": y0, "observe": observe}


@pytest.fixture(scope="module")
def python_fit(tmp_path_factory):
    ts = np.linspace(0, 4, 6)
    data = [hm.Experiment(ts, {"twice": 3 * np.exp(-ts * T / 600)}, {"T": T}) for T in (295, 315)]
    model = hm.Model(predictors(), states="A", noise="laplace(0.1)", **CODE)
    fit = hm.fit(model, data, steps=4, solver=hm.Solver(diffrax.Dopri8()))
    fit.save(path := tmp_path_factory.mktemp("python") / "fit.hmfit")
    return fit, path


def test_a_python_model_needs_only_its_code(python_fit):
    fit, path = python_fit
    for loaded in (hm.load(path, predictors=predictors(key=1), **CODE), hm.load(path, fit.model)):
        assert eqx.tree_equal(loaded.predictors, fit.predictors)
        assert loaded.model.noise == fit.model.noise
        assert isinstance(loaded.solver.method, diffrax.Dopri8)
        assert loaded.log_likelihood == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y0": None}, "whose y0 a file cannot hold"),
        ({"predictors": None}, "class of your own at 'own.0': Own"),
        ({"predictors": predictors(width=3)}, r"shape \(2, 1\) .* but \(3, 1\)"),
        ({"predictors": {"own": [{"other": np.ones(1)}]}}, "has 'layer"),
        ({"observe": lambda p, t, y, c: {"twice": 3 * y[0]}}, "'twice' differs"),
    ],
)
def test_other_code_is_refused(python_fit, changes, message):
    with pytest.raises(ValueError, match=message):
        hm.load(python_fit[1], **CODE | {"predictors": predictors()} | changes)


def test_the_statements_of_a_python_model_are_kept(tmp_path):
    def decay(p, ts, covariates, y0, solver):
        return solver.solve(lambda t, y, args: args["feed"] - p["k"]() * y, ts, y0)

    model = hm.Model(
        {"k": hm.Parameter(0.5)}, decay, "A", 2.0,
        doses=["add 2 * dose to A", "add k to A at 1, 2.5"], hold="feed",
        priors={"k": "gamma(2, 1)"}, noise="shared",
    )  # fmt: skip
    data = {"time": [0, 1, 3], "A": [2, 3, 2], "dose": [1, None, None], "feed": [None, 1, None]}
    hm.fit(model, data, steps=0).save(tmp_path / "a.hmfit")
    loaded = hm.load(tmp_path / "a.hmfit", simulate_fn=decay).model
    for part in ("states", "y0", "doses", "hold", "priors", "noise"):
        assert getattr(loaded, part) == getattr(model, part)


LEAVES = st.sampled_from(
    [
        None, "text", 3, float("inf"), np.arange(3), np.array([True]), np.array(0.1),
        hm.Parameter([1.0, 2.0], (0, None), warp="log"),
        hm.Parameter([1.0], per_experiment=True, experiments=("a",)),
        hm.freeze(hm.MLPPredictor(2, 1, 2)),
        predictors()["rates"][0],
    ]
)  # fmt: skip
TREES = st.recursive(
    LEAVES,
    lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text("a./µ", max_size=3), x),
    max_leaves=6,
)


@given(TREES)
def test_our_own_predictors_need_no_template(tmp_path_factory, tree):
    path, writer = tmp_path_factory.getbasetemp() / "tree", archive.ArchiveWriter()
    writer.write(path, {"tree": trees.encode(tree, writer)})
    reader = archive.ArchiveReader(path)
    assert eqx.tree_equal(trees.decode(reader.document["tree"], reader), tree, typematch=True)


def edited(path, change=lambda document: None, **members):
    with zipfile.ZipFile(MECHANISTIC) as old, zipfile.ZipFile(path, "w") as new:
        change(document := json.loads(old.read("fit.json")))
        content = {name: old.read(name) for name in old.namelist()}
        for name, member in (content | {"fit.json": json.dumps(document)} | members).items():
            new.writestr(name, member)
    return path


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def test_later_additions_and_another_order_do_no_harm(tmp_path):
    def change(document):
        document["later"] = {"anything": 1}
        document["fit"]["values"] = dict(reversed(document["fit"]["values"].items()))

    loaded = hm.load(edited(tmp_path / "a", change, **{"later.npy": b""}))
    assert loaded.parameters == hm.load(MECHANISTIC).parameters


def test_values_that_no_longer_give_the_saved_predictions_are_flagged(tmp_path):
    with pytest.warns(UserWarning, match="'c' differs"):
        hm.load(edited(tmp_path / "a", **{"values/k.npy": npy(np.array(0.31))}))


@pytest.mark.parametrize(
    ("change", "members", "message"),
    [
        (lambda d: d.update(version=3), {}, "version 3, which needs a newer release"),
        (lambda d: d["model"]["predictors"].update(kind="Later"), {}, "newer release"),
        (lambda d: d.update(format="other"), {}, "not a saved fit"),
        (lambda d: d.pop("solver"), {}, "damaged .'solver' is missing"),
        (lambda d: d["fit"]["values"].pop("k"), {}, "disagree about 'k'"),
        (lambda d: None, {"values/k.npy": npy(np.array(0.3, object))}, "damaged"),
        (lambda d: None, {"values/V.npy": npy(np.ones(3))}, "wrong type or shape"),
        (lambda d: None, {"fit.json": "[" * 100_000}, "damaged"),
    ],
)
def test_files_that_cannot_be_trusted_are_refused(tmp_path, change, members, message):
    with pytest.raises(ValueError, match=message):
        hm.load(edited(tmp_path / "a", change, **members))


@given(st.integers(0, MECHANISTIC.stat().st_size - 1))
def test_a_truncated_file_is_refused(tmp_path_factory, size):
    (path := tmp_path_factory.getbasetemp() / "cut").write_bytes(MECHANISTIC.read_bytes()[:size])
    with pytest.raises(ValueError, match="truncated"):
        hm.load(path)


def test_foreign_and_oversized_files_are_refused(tmp_path, monkeypatch):
    (tmp_path / "text").write_text("time,A\n")
    np.savez(tmp_path / "other.npz", x=np.ones(1))
    for name in ("text", "other.npz"):
        with pytest.raises(ValueError, match="not a saved fit"):
            hm.load(tmp_path / name)
    with zipfile.ZipFile(edited(tmp_path / "big"), "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("zeros.npy", bytes(2_000_000))
    monkeypatch.setattr(archive, "MAX_BYTES", 1_000_000)
    with pytest.raises(ValueError, match="too large"):
        hm.load(tmp_path / "big")


@pytest.mark.parametrize("damage", ["out_size", "paired", "vanishing", "widening"])
def test_a_damaged_kinetic_rate_is_refused(kinetic, tmp_path, damage):
    with zipfile.ZipFile(kinetic) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["fit.json"])
    rate = dict(document["model"]["predictors"]["items"])["r"]["fields"]
    inner = rate["inner"]["fields"]
    if damage == "widening":
        [member] = document["fit"]["prior"]["widening"].values()
        members[member] = npy(np.full((1, 26), np.nan))
    elif damage == "vanishing":
        rate["vanishing"]["items"] = [7]
    else:
        (inner if damage == "out_size" else inner["basis"]["fields"])[damage] = 300_000
    with zipfile.ZipFile(tmp_path / "a", "w") as archive:
        for name, content in (members | {"fit.json": json.dumps(document)}).items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match="damaged"):
        hm.load(tmp_path / "a")


@pytest.fixture(scope="module")
def kinetic(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "kinetic.hmfit"
    hm.fit(hm.Model.parse("y = r\nlearn r(x)"), {"x": [1, 2, 3], "y": [2, 4, 5]}, steps=0).save(
        path
    )
    return path
