"""The nucleation example in jax-hybridmodels 0.2.0b1, with 400 AdamW steps."""

import diffrax
import jax
import jax.numpy as jnp
import jaxhybridmodels as peer
import numpy as np

jax.config.update("jax_enable_x64", True)
CONDITIONS, TIMES = (0.3, 0.6, 0.9, 1.2, 1.5), np.linspace(0, 8, 40)


def true_rate(s):
    return 0.02 + 0.15 * s**4


def simulate_fn(predictors, ts, covariates, y0, solver):
    j = jnp.squeeze(predictors[0]({"super_sat": covariates["super_sat"]}))
    term = diffrax.ODETerm(lambda t, y, args: jnp.stack([j, 0.1 * y[0]]))
    return solver.diffeqsolve(term, ts, y0).ys


rng = np.random.default_rng(0)
runs = [
    peer.make_experiment(
        covariates={"super_sat": s},
        channels={"mu0": peer.ChannelObs(TIMES, true_rate(s) * TIMES + rng.normal(0, 0.01, 40))},
        y0_fn=lambda covariates, channels: jnp.zeros(2),
    )
    for s in CONDITIONS
]
net = peer.MLPPredictor(in_size=1, out_size=3, width_size=16, depth=2, key=jax.random.key(0))
rate = peer.BoundedPredictor(
    in_scaler=peer.BoundScaler(((-0.2, 2.0),)),
    inner=peer.NeuralNPolynomial(coeff_net=net, exponents=(2.0, 3.0, 4.0), in_size=1, out_size=1),
    out_scaler=peer.BoundScaler(((0.01, 2.0),), warp="log"),
    input_keys=("super_sat",),
)
_, (rate,) = peer.train_with_optax(
    (rate,),
    peer.make_dataset(runs, output_channel_names=("mu0",)),
    peer.OptaxTrainingConfig(
        steps=(400,), lr=(1e-2,), optimizer=("adamw",), reset_optimiser_state=(False,)
    ),
    simulate_fn=simulate_fn,
    state_to_output=lambda ys: ys[:, :1],
    solver=peer.SolverConfig(
        solver=diffrax.Tsit5(), rtol=1e-6, atol=1e-8, max_steps=4096, dt0=None
    ),
    key=jax.random.key(1),
    ui=peer.SilentUI(),
)
for s in CONDITIONS:
    print(s, float(jnp.squeeze(rate({"super_sat": jnp.asarray(s)}))) / true_rate(s) - 1)
