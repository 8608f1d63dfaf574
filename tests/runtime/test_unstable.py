"""What we assume of JAX, XLA, Equinox and Diffrax. A failure here means that one has changed."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from pytest import approx

import hybridmodels as hm
from hybridmodels.runtime import settings, unstable
from hybridmodels.runtime.unstable import Primitive as P
from hybridmodels.runtime.unstable import primitive_of
from hybridmodels.solvers.adaptive.guards import GuardKind, find_guards


@jax.custom_jvp
def with_jvp(x):
    return 2 * x


@jax.custom_vjp
def with_vjp(x):
    return 2 * x


with_jvp.defjvp(lambda x, dx: (with_jvp(*x), 3 * dx[0]))
with_vjp.defvjp(lambda x: (2 * x, None), lambda _, dy: (3 * dy,))

# Each as a user would write it, and the guards that it must give in a vector field.
OPERATIONS = {
    P.ABS: (jnp.abs, "KINK"),
    P.ADD: (lambda x: x + 1, ""),
    P.ATAN: (jnp.arctan, "RAMP"),
    P.BROADCAST_IN_DIM: (lambda x: jnp.broadcast_to(x, (2, 2)), ""),
    P.CEIL: (jnp.ceil, "SWITCH PHASE"),
    P.CLAMP: (lambda x: lax.clamp(0.0, x, 1.0), "KINK"),
    P.COND: (lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.exp, x), "SWITCH PHASE RAMP"),
    P.CONVERT_ELEMENT_TYPE: (lambda x: x.astype(int), "SWITCH PHASE"),
    P.COS: (jnp.cos, "PHASE"),
    P.CUSTOM_JVP_CALL: (jax.nn.relu, "KINK"),
    P.CUSTOM_VJP_CALL: (with_vjp, ""),
    P.DIV: (lambda x: 1 / x, "POLE"),
    P.DOT_GENERAL: (lambda x: jnp.tanh(np.ones((3, 2)) @ x + 1), ""),
    P.ERF: (jax.scipy.special.erf, "RAMP"),
    P.ERFC: (jax.scipy.special.erfc, "RAMP"),
    P.EXP: (jnp.exp, "RAMP"),
    P.EXP2: (jnp.exp2, "RAMP"),
    P.EXPM1: (jnp.expm1, "RAMP"),
    P.FLOOR: (jnp.floor, "SWITCH PHASE"),
    P.GE: (lambda x: x >= 1, "SWITCH"),
    P.GT: (lambda x: x > 1, "SWITCH"),
    P.INTEGER_POW: (lambda x: x**8 + x**-2, "POWER POLE"),
    P.JIT: (jax.jit(lambda x: jnp.exp(x)), "RAMP"),
    P.LE: (lambda x: x <= 1, "SWITCH"),
    P.LOGISTIC: (jax.nn.sigmoid, "RAMP"),
    P.LT: (lambda x: x < 1, "SWITCH"),
    P.MAX: (lambda x: jnp.maximum(x, 1), "KINK"),
    P.MIN: (lambda x: jnp.minimum(x, 1), "KINK"),
    P.MUL: (lambda x: 2 * x, ""),
    P.POW: (lambda x: x**0.3, "ROOT"),
    P.REM: (lambda x: jnp.fmod(x, 2), "SWITCH PHASE"),
    P.REMAT2: (jax.checkpoint(jnp.exp), "RAMP"),
    P.RESHAPE: (lambda x: x.reshape(2, 1), ""),
    P.ROUND: (jnp.round, "SWITCH PHASE"),
    P.RSQRT: (lax.rsqrt, "POLE"),
    P.SIGN: (jnp.sign, "SWITCH"),
    P.SIN: (jnp.sin, "PHASE"),
    P.SQRT: (jnp.sqrt, "ROOT"),
    P.SQUEEZE: (lambda x: x[:1].squeeze(), ""),
    P.TAN: (jnp.tan, "POLE PHASE"),
    P.TANH: (jnp.tanh, "RAMP"),
}
X = np.array([0.5, 2.0])


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in unstable.jaxprs_in(equation):
            yield from equations(inner)


def find(primitive, function):
    found = equations(jax.make_jaxpr(function)(X).jaxpr)
    return next(equation for equation in found if primitive_of(equation) == primitive)


def guard_kinds(function):
    guards = find_guards(jax.make_jaxpr(lambda t, y, inputs: function(y))(0.0, X, np.zeros(0)))
    return {GuardKind(kind).name for kind in guards.kinds} if guards else set()


@pytest.mark.parametrize("primitive", P)
def test_each_primitive_arises_from_its_operation_and_gives_its_guards(primitive):
    function, kinds = OPERATIONS[primitive]
    assert primitive in map(primitive_of, equations(jax.make_jaxpr(function)(X).jaxpr))
    assert guard_kinds(function) == set(kinds.split())


def test_the_knots_of_a_table_are_switches():
    def look_up(x):
        return jnp.interp(x, np.arange(3.0), np.ones(3))

    found = equations(jax.make_jaxpr(look_up)(X).jaxpr)
    [search] = filter(unstable.is_searchsorted, found)
    assert [x.aval.shape for x in search.invars] == [(3,), X.shape]
    assert "SWITCH" in guard_kinds(lambda x: jnp.searchsorted(np.arange(3.0), x))


@pytest.mark.parametrize(
    ("primitive", "function"),
    [
        (P.JIT, jax.jit(lambda x: 2 * x)),
        (P.REMAT2, jax.checkpoint(lambda x: 2 * x)),
        (P.CUSTOM_JVP_CALL, with_jvp),
        (P.CUSTOM_VJP_CALL, with_vjp),
    ],
)
def test_a_call_has_its_body_and_knows_its_file(primitive, function):
    body = unstable.body_of(find(primitive, function))
    assert unstable.run_jaxpr(body, body.consts, X)[0] == approx(2 * X)
    assert unstable.source_file(body.jaxpr) == __file__


def test_branches_come_in_the_order_of_their_index():
    cond = find(P.COND, lambda x: lax.cond(x[0] > 0, lambda x: x + 1, lambda x: x - 1, x))
    results = [unstable.run_jaxpr(each, each.consts, X)[0] for each in unstable.branches_of(cond)]
    assert np.array(results) == approx(np.array([X - 1, X + 1]))


def test_an_integer_power_holds_its_exponent():
    assert unstable.exponent_of(find(P.INTEGER_POW, lambda x: x**-3)) == -3


def test_an_equation_keeps_its_scope_when_it_is_run_alone():
    def function(x):
        with jax.named_scope("a scope"):
            y = jnp.sin(x)
        return jnp.cos(y)

    jaxpr = jax.make_jaxpr(function)(X).jaxpr
    assert [unstable.is_in_scope(each, "a scope") for each in jaxpr.eqns] == [True, False]
    again = find(P.SIN, lambda x: unstable.run_equation(jaxpr, jaxpr.eqns[0], [x]))
    assert unstable.is_in_scope(again, "a scope")


@pytest.mark.parametrize(
    ("primitive", "function"), [(P.CUSTOM_JVP_CALL, with_jvp), (P.CUSTOM_VJP_CALL, with_vjp)]
)
def test_an_equation_that_is_bound_again_keeps_its_derivative_rule(primitive, function):
    call = find(primitive, function)
    assert unstable.closed_over(call) == 0
    assert jax.grad(lambda x: unstable.bind(call, x)[0].sum())(X) == approx([3, 3])


@pytest.mark.parametrize("callback", [jax.pure_callback, jax.experimental.io_callback])
def test_a_callback_shows_its_function(callback):
    [call] = jax.make_jaxpr(lambda x: callback(np.sin, x, x))(X).eqns
    assert unstable.python_callback(call) is np.sin


def test_dead_code_is_found():
    traced = jax.make_jaxpr(lambda a, b: (jnp.sin(a), jnp.cos(b), jnp.exp(a))[:2])(X, X)
    assert [unstable.inputs_used_by(traced.jaxpr, i) for i in (0, 1)] == [[1, 0], [0, 1]]
    pruned = jax.make_jaxpr(unstable.without_dead_code(traced))(X, X)
    assert list(map(primitive_of, pruned.eqns)) == [P.SIN, P.COS]


def test_each_transformation_has_a_trace_of_its_own():
    def outer(x):
        own = unstable.current_trace()

        def inner(x):
            assert unstable.is_traced(x) and unstable.current_trace() != own
            return x

        for transformed in (jax.vmap(inner), jax.jit(inner), lambda x: lax.map(inner, x)):
            transformed(x)
        return unstable.current_trace() == own

    assert jax.jit(outer)(X) and not unstable.is_traced(jnp.asarray(X))


@pytest.mark.parametrize(("extremum", "comparison"), [(lax.max, P.GT), (lax.min, P.LT)])
def test_our_derivatives_of_extrema_are_used(extremum, comparison):
    traced = jax.make_jaxpr(jax.jacfwd(lambda x: extremum(x, 1.0)))(X)
    assert comparison in map(primitive_of, equations(traced.jaxpr))  # JAX's own has only `eq`
    assert jax.grad(extremum)(1.0, 1.0) == 0.5


def squares(loop):
    return lambda x: loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] ** 2), (0, x))[1]


def decay(k):
    term = diffrax.ODETerm(lambda t, y, _: -k * y)
    return diffrax.diffeqsolve(term, diffrax.Euler(), 0.0, 1.0, 0.1, 1.0, max_steps=4).ys[0]


def test_only_the_reversible_loop_allows_reverse_mode():
    reversible = squares(lambda *loop: unstable.reversible_while_loop(*loop, checkpoints=2))
    assert jax.grad(reversible)(2.0) == 32
    with pytest.raises(ValueError) as caught:
        jax.jit(jax.grad(squares(lax.while_loop))).lower(2.0)
    assert unstable.forbids_reverse_mode(caught.value)
    assert not unstable.forbids_forward_mode(caught.value)


def test_diffeqsolve_forbids_forward_mode_in_the_words_that_we_know():
    with pytest.raises(TypeError) as caught:
        jax.jit(jax.jacfwd(decay)).lower(1.0)
    assert unstable.forbids_forward_mode(caught.value)
    assert not unstable.raised_in_callback(caught.value)


def test_the_checks_of_diffeqsolve_are_callbacks_of_equinox_and_fail_as_such():
    callbacks = map(unstable.python_callback, equations(jax.make_jaxpr(decay)(1.0).jaxpr))
    assert {each.__module__.partition(".")[0] for each in callbacks if each} == {"equinox"}
    with pytest.raises(unstable.ERRORS_AT_RUN_TIME) as caught:
        np.asarray(jax.jit(decay)(1.0))  # which takes more than its four steps
    assert unstable.raised_in_callback(caught.value)


def test_a_missing_axis_is_a_name_error():
    """By which `sensitivity_error` knows that it is outside `push_forward`."""
    with pytest.raises(NameError):
        jax.make_jaxpr(lambda x: lax.pmax(x, "no such axis"))(X)


def test_invariants_are_worked_out_before_a_loop_and_keep_their_derivatives():
    def total(k):
        traced = jax.make_jaxpr(lambda x: x * jnp.exp(2 * k) + k)(X)
        function = unstable.with_invariants_hoisted(traced, traced.consts)
        assert "exp" not in str(jax.make_jaxpr(function)(X))
        return function(X)[0].sum()

    assert jax.grad(total)(0.5) == approx(2 * np.e * np.sum(X) + np.size(X))


@pytest.mark.parametrize("fast_compile", [False, True])
def test_xla_takes_our_options_and_would_refuse_others(fast_compile):
    lowered = jax.jit(jnp.sin).lower(X)
    options = unstable.compiler_options(fast_compile=fast_compile)
    assert lowered.compile(options)(X) == approx(np.sin(X))
    with pytest.raises(jax.errors.JaxRuntimeError):
        lowered.compile({"xla_cpu_no_such_option": True})


IN_A_NEW_PROCESS = """
import hybridmodels, jax, numpy as np
from hybridmodels.runtime import cache
folder = cache.folder()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
reads, get = [], cache._Store.get
cache._Store.get = lambda self, key: reads.append(get(self, key)) or reads[-1]
for _ in range(2):
    jax.clear_caches()
    loop = lambda x: jax.lax.while_loop(lambda y: y[0] < 9, lambda y: y * y + 1, x)
    text = jax.jit(loop).lower(np.ones(5000)).compile().as_text()
print([read is not None for read in reads], [file.suffix for file in folder.iterdir()])
print("xla_cpu_small_call" in text)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep caches elsewhere")
def test_jax_uses_our_store_and_makes_one_kernel_of_a_loop(tmp_path):
    """XLA passes over a backend option that it does not know, so only the effect shows."""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    environment["XLA_FLAGS"] = settings.ONE_KERNEL
    command = [sys.executable, "-W", "error::UserWarning", "-c", IN_A_NEW_PROCESS]
    printed = subprocess.check_output(command, text=True, env=environment)
    assert printed.splitlines() == ["[False, True] ['.executable']", "True"]


def test_equinox_marks_absent_fields_with_the_sentinel_that_we_know():
    class Plain(eqx.Module):
        x: float

    # An absent field, as in a module that wraps no function, is among the static parts.
    _, static = jax.tree.structure(Plain(1.0)).node_data()
    found = jax.tree.leaves(static, is_leaf=unstable.is_equinox_sentinel)
    sentinel = next(filter(unstable.is_equinox_sentinel, found))
    assert unstable.equinox_sentinel(type(sentinel)) is sentinel


UNSTABLE = re.compile(
    r"(jax|jaxlib|equinox|eqx|diffrax|optax|blackjax)(\.\w+)*\._(?!_)"
    r"|jax\.(core|extend|interpreters|experimental|lib)\b|jaxlib|(equinox|eqx)\.internal"
)


def test_no_other_file_uses_internals_or_the_text_of_an_error():
    source, found = Path(hm.__file__).parent, []
    for path in set(source.rglob("*.py")) - {Path(unstable.__file__)}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = [start + alias.name for alias in node.names]
                found += [(path.name, name) for name in names if UNSTABLE.match(name)]
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                name = f"{node.value.id}.{node.attr}"
                found += [(path.name, name)] if UNSTABLE.match(name) else []
            elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                text = ast.unparse(node)
                found += [(path.name, text)] if " in str(error)" in text else []
    # The workbook's reader runs in a process of its own, which cannot import the package.
    assert [name for name, _ in found] == ["sheets.py"]


def test_where_is_known_with_its_condition_first():
    jaxpr = jax.make_jaxpr(lambda *given: jnp.where(*given))(X > 1, X, X).jaxpr
    [equation] = jaxpr.eqns
    assert unstable.is_where(equation) and equation.invars == jaxpr.invars
