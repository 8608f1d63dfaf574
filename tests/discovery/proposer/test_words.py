"""Whatever the network says, the masks let only whole, well-typed circuits through."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybridmodels as hm
from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.proposer import words as w
from hybridmodels.discovery.proposer.embedding import FEATURES, TOKENS
from hybridmodels.discovery.proposer.network import Proposer, load
from hybridmodels.discovery.proposer.sampling import FREE, write
from hybridmodels.discovery.proposer.sketches import (
    FORMS,
    Piece,
    Shape,
    circuit_of,
    form_of,
    in_order,
    shape_at,
    sketch_of,
)
from hybridmodels.equations import parse_expression
from hybridmodels.equations.circuits.grammar import read_term
from hybridmodels.equations.errors import Line
from hybridmodels.expressions import Name, names, substitute


def spelled(*words):
    return tuple(map(w.WORDS.index, words))


def allowed_after(*words, variables=6):
    state = 0
    for word in spelled(*words):
        state = w.rules().after[state, word]
    mask = w.rules().allowed(state, np.array(len(words)), np.array(variables))
    return {word for word, ok in zip(w.WORDS, mask) if ok}


@st.composite
def circuits(draw):
    state, words = 0, []
    while state != 1:
        mask = w.rules().allowed(state, np.array(len(words)), np.array(3))
        words.append(draw(st.sampled_from(np.flatnonzero(mask).tolist())))
        state = w.rules().after[state, words[-1]]
    return w.trimmed(words)


def test_the_grammar_and_the_wires_each_rule_words_out():
    assert allowed_after(variables=1) == {"var(x0)", "var(c)", "const(1)", "const(2)"}
    one = allowed_after("var(x0)")
    assert {"", ">> exp", "@ (", "@ var(x5)"} <= one
    assert not {"var(x0)", ")", ">> add"} & one
    two = {">> add", ">> subtract", ">> multiply", ">> divide", ">> power"}
    assert allowed_after("var(x0)", "@ var(c)") == two
    assert not {">> log", "@ const(1)"} & allowed_after("const(2)")
    inside = allowed_after("var(x0)", "@ (", "var(c)")
    assert ")" in inside and "" not in inside


def test_samples_of_an_untrained_network_are_all_circuits():
    rng = np.random.default_rng(0)
    tokens, variables = rng.normal(size=(12, TOKENS, FEATURES)), np.arange(12) % 6 + 1
    written = write(Proposer(32, 1, jax.random.key(0)), tokens, variables, np.ones(20), rng)
    assert max(map(len, written.circuits[0])) == w.LENGTH - 1
    for count, own in zip(variables, written.circuits):
        for words in own:
            text = w.circuit_text(words)
            term = read_term([Line("sample", 1, text)], text, {})
            assert (term.inputs, term.outputs) == (0, 1)
            assert set(names(w.expression_of(words))) <= {*w.VARIABLES[:count], "c"}
            assert sketch_of(words)


def test_the_sampler_agrees_with_the_whole_network_and_keeps_a_given_start():
    rng, network = np.random.default_rng(1), load()
    tokens = rng.normal(size=(2, TOKENS, FEATURES)).astype(np.float32)
    start = np.full((2, 3, w.LENGTH), FREE)
    start[..., :2] = spelled("var(x1)", "@ (")
    written = write(network, tokens, [2, 2], np.ones(3), rng, start)
    for i, words in enumerate(written.circuits[1]):
        assert words[:2] == spelled("var(x1)", "@ (")
        value = np.asarray(
            jax.jit(Proposer.__call__)(network, tokens[1:], written.words[1, i, None])[1][0]
        )
        assert written.value[1, i, : len(words)] == pytest.approx(value[: len(words)], abs=1e-4)


@given(circuits())
def test_words_mean_what_their_text_means(words):
    text = w.circuit_text(words, order=1)
    rate = hm.circuit(text).model.equations.rates["x0"]
    unnumbered = {name: Name("c") for name in names(rate) if name.startswith("c")}
    assert substitute(rate, unnumbered) == w.expression_of(words)


@st.composite
def pieces(draw):
    text, places = draw(st.sampled_from(list(FORMS))), draw(st.permutations(range(3)))
    shapes = (shape_at(text, places[: 1 + ("y" in text)]),) * draw(st.booleans())
    return Piece((*draw(st.tuples(*[st.integers(-1, 2)] * 3)), 0, 0, 0), shapes)


@given(st.lists(pieces(), min_size=1, max_size=3).map(in_order))
def test_a_sketch_comes_back_from_its_circuit(sketch):
    assert sketch_of(circuit_of(sketch)) == sketch


def test_circuits_are_multiplied_out_and_new_factors_are_kept():
    def sketch(text):
        return sketch_of(w.words_of(parse_expression(text)))

    assert sketch("r * x0 * (1 - x0 / K)") == sketch("a * x0^2 + b * x0")
    assert sketch("exp(a) * 2 + x1 - x1") == sketch("k * x1 + b")
    (piece,) = sketch("k * x0 * tanh(a * x2 + b)")
    assert piece == Piece((1, 0, 0, 0, 0, 0), (Shape("tanh(c1 * x0 + c2)", (2,)),))


def test_each_constant_of_a_new_factor_is_fitted_on_its_own():
    (piece,) = sketch_of(w.words_of(parse_expression("tanh(a * x0 + b * x1)")))
    assert piece.shapes == (Shape("tanh(c1 * x0 + c2 * x1)", (0, 1)),)
    seen = [Variable(name, 0.5, 2.0) for name in ("x0", "x1")]
    assert list(form_of(piece.shapes[0].text).axes(*seen)) == ["c1", "c2"]
