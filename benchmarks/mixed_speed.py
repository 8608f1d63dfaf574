"""Random effects: results on public data, and speed beside nlmixr2 and NumPyro.

    python benchmarks/mixed_speed.py [--rscript RSCRIPT] [--numpyro PYTHON]

`micromamba create -p DIR -c conda-forge r-nlmixr2` installs the first peer, with DIR/bin/Rscript.
The second needs numpyro and arviz.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from population_cases import MODELS, as_nonmem, folder, table
from timing import process, steady

import hybridmodels as hm

PEERS = Path(__file__).parent / "peers"


def fitted(name):
    """With standard errors, which the peer also works out."""
    fit = hm.fit(hm.Model.parse(MODELS[name]), table(name))
    return fit, fit.uncertainty, fit.random_effects


def public_data():
    for name in MODELS:
        fit, known = fitted(name)[0], json.loads((folder(name) / "reference.json").read_text())
        checked = known["checked"]
        reference = checked.get("log_likelihood_quadrature", checked.get("log_likelihood"))
        print(f"{name}: log-likelihood {fit.log_likelihood:.3f} against {reference:.3f}")
        for key, value in as_nonmem(fit).items() if name == "pheno" else ():
            theirs, se = (
                known["published"][part][key] for part in ("parameters", "standard_errors")
            )
            print(
                f"  {key} {value:.6g} against {theirs:.6g}: {abs(value - theirs) / se:.4f} errors"
            )


def against_nlmixr2(rscript):
    for name in ("pheno", "warfarin"):
        peer = rscript, PEERS / "mixed.R", name, folder(name) / "data.csv"
        whole = min(process(*peer, 1).seconds for _ in range(2))
        second, objective = map(float, process(*peer, 2).output.split("RESULT")[1].split())
        ours = min(process(sys.executable, __file__, "--one", name).seconds for _ in range(2))
        again, (fit, *_) = steady(lambda name=name: fitted(name))
        own = -2 * fit.log_likelihood - fit.n_observations * np.log(2 * np.pi)
        print(
            f"{name}: whole process {ours:.2f} s against {whole:.2f} ({whole / ours:.1f}x); second "
            f"fit {again:.3f} s against {second:.2f} ({second / again:.1f}x); objective {own:.2f} "
            f"against {objective:.2f}"
        )


def one_size(count):
    from mixed_coverage import ORAL, oral_study

    model, data = hm.Model.parse(ORAL), oral_study(count, np.random.default_rng(0))
    print(steady(lambda: hm.fit(model, data).to_dict(), repeats=2)[0])


def growth():
    small, large = (process(sys.executable, __file__, "--size", n) for n in (100, 1000))
    few, many = float(small.output), float(large.output)
    print(
        f"100 subjects {few:.2f} s, 1,000 subjects {many:.2f} s ({many / few:.1f}x) "
        f"in {large.megabytes:.0f} MB"
    )


def in_closed_form():
    """`pheno` as a sum over doses, whose times and amounts are columns."""
    data, runs = table("pheno"), []
    for name in data.names:
        own = data.select(name)
        is_dose, known = ~np.isnan(own.columns["AMT"]), ~np.isnan(own.columns["DV"])
        doses = np.zeros((2, 15))
        doses[:, : is_dose.sum()] = own.time[is_dose], own.columns["AMT"][is_dose]
        inputs = {f"{x}{i}": doses[j, i] for j, x in enumerate("ta") for i in range(15)}
        inputs |= {key: own.columns[key][0] for key in ("WGT", "APGR")}
        runs.append(hm.Experiment(own.time[known], {"DV": own.columns["DV"][known]}, inputs))
    terms = (f"if(t > t{i}, a{i}*exp(-CL*WGT/volume*(t - t{i})), 0)" for i in range(15))
    lines = [f"A = {' + '.join(terms)}", *MODELS["pheno"].splitlines()[3:]]
    return hm.Model.parse("\n".join(lines)), hm.read_data(runs)


def against_numpyro(python):
    theirs = float(process(python, PEERS / "pheno_numpyro.py", folder("pheno") / "data.csv").output)
    forms = {"ode": (hm.Model.parse(MODELS["pheno"]), table("pheno")), "closed": in_closed_form()}
    for form, (model, data) in forms.items():
        rows = []
        for seed in range(4):
            began = time.perf_counter()
            posterior = hm.sample(model, data, chains=2, seed=seed)
            seconds, marginals = time.perf_counter() - began, posterior.summary.values()
            rate = min(each.ess_bulk for each in marginals) / seconds
            rows.append([rate, max(each.rhat for each in marginals), posterior.divergent.mean()])
        ours, (_, rhat, divergent) = np.median(rows[1:], axis=0)[0], np.max(rows, axis=0)
        print(
            f"sample, {form}: {ours:.0f} effective draws a second against {theirs:.0f} "
            f"({ours / theirs:.1f}x); R-hat up to {rhat:.3f}, {divergent:.1%} divergent"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--rscript", "--numpyro", "--one", "--size"):
        parser.add_argument(option)
    options = parser.parse_args()
    if options.one:
        print(fitted(options.one)[0])
    elif options.size:
        one_size(int(options.size))
    else:
        public_data()
        growth()
        if options.rscript:
            against_nlmixr2(options.rscript)
        if options.numpyro:
            against_numpyro(options.numpyro)
