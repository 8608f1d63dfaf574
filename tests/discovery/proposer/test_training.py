"""A tiny run of all three phases."""

import json

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

from hybridmodels.cli import app
from hybridmodels.discovery.proposer import network
from hybridmodels.discovery.proposer.training import lessons, phases

TINY = phases.Recipe((3, 1, 1), width=32, layers=1, batch=8, seed=5)


@pytest.mark.slow
def test_a_run_that_is_stopped_and_resumed_equals_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "_WIDTHS", phases._WIDTHS[-1:])  # fewer programs to compile

    def command(folder, *more):
        return CliRunner().invoke(app, [*TINY.command.split()[1:], "--out", str(folder), *more])

    def stop(phase, done, total):
        if done == 2:
            raise KeyboardInterrupt

    assert command(tmp_path / "whole").exit_code == 0
    with pytest.raises(KeyboardInterrupt):
        phases.train(tmp_path / "parts", TINY, stop)
    other = command(tmp_path / "parts", "--seed", "6")
    assert other.exit_code == 2 and TINY.command in other.output
    assert "self-play.npz" in command(tmp_path / "parts").output

    before = None
    for name in ("untrained", *phases.PHASES):
        whole, parts = (
            np.concatenate([w.ravel() for w in jax.tree.leaves(network.load(file))])
            for file in (tmp_path / run / f"{name}.npz" for run in ("whole", "parts"))
        )
        assert np.array_equal(whole, parts) and not np.array_equal(whole, before)
        before = whole
    log = list(map(json.loads, (tmp_path / "parts" / "log.jsonl").read_text().splitlines()))
    assert [row["phase"] for row in log] == ["curriculum"] * 3 + ["reward-ranked", "self-play"]
    assert log[2]["nats"] < 0.8 * log[1]["nats"]


def test_the_weights_in_the_package_have_the_default_size_and_read_the_data():
    proposer, recipe = network.load(), phases.Recipe()
    assert network.WEIGHTS.stat().st_size < 10_000_000
    assert (proposer.slots.shape[1], len(proposer.decoder)) == (recipe.width, recipe.layers)

    tasks = lessons.fresh_tasks(np.random.default_rng(2027), 24, stages=2)
    own = lessons.lessons_of(tasks, [task.circuit for task in tasks])
    swapped = own._replace(tokens=np.roll(own.tokens, 1, axis=0))
    nats = jax.jit(lambda proposer, batch: lessons.loss(proposer, batch)[1].mean())
    # A true circuit is far likelier given its own measurements than given another task's.
    assert nats(proposer, own) < 0.5 * nats(proposer, swapped)


@pytest.mark.parametrize("change", [{"width": 100}, {"batch": 12}, {"rounds": (5, 0, 1)}])
def test_an_impossible_recipe_is_refused(change):
    with pytest.raises(ValueError, match=r"multiple|needs a round"):
        phases.Recipe(**change)
