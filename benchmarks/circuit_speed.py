"""A circuit against its equations: the time to read each, and to fit each."""

import time

import numpy as np

import hybridmodels as hm

EQUATIONS = """
I' = setpoint - T
T' = (2 * heat - T) / tau
heat = kp * (setpoint - T) + ki * I
fit kp = 0.8, ki = 1.5, tau = 3
"""
CIRCUIT = """
controller = subtract >> split >> scale(kp) @ (register(I) >> scale(ki)) >> add >> name(heat)
plant = scale(2) @ id >> subtract >> id @ var(tau) >> divide >> register(T) >> split
trace(var(setpoint) @ split >> controller @ id >> plant)
fit kp = 0.8, ki = 1.5, tau = 3
"""


def experiments():
    rng, t, model = np.random.default_rng(0), np.linspace(0.5, 20, 40), hm.Model.parse(EQUATIONS)
    for setpoint in range(1, 21):
        clean = hm.simulate(model, times=t, set={"setpoint": setpoint})
        noisy = {name: clean[name] + rng.normal(0, 0.05, len(t)) for name in ("T", "heat")}
        yield hm.Experiment(t, noisy | {"setpoint": setpoint + 0 * t})


def milliseconds(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    data, texts = hm.read_data(list(experiments())), {"equations": EQUATIONS, "circuit": CIRCUIT}
    models = {name: hm.Model.parse(text) for name, text in texts.items()}
    fits = [hm.fit(model, data, starts=8).parameters for model in models.values()]
    assert all(np.isclose(fits[0][name], fits[1][name]) for name in fits[0])
    times = {name: [] for name in texts}
    for _ in range(15):
        for name, text in texts.items():
            fitting = milliseconds(hm.fit, models[name], data, starts=8)
            times[name].append((milliseconds(hm.Model.parse, text), fitting))
    for name, rows in times.items():
        print("{}: read in {:.1f} ms, 8 starts in {:.0f} ms".format(name, *np.median(rows, axis=0)))
    print("one compiled program:", models["circuit"].compiled is models["equations"].compiled)
