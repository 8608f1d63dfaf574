"""The public data sets with reference mixed-effects fits, as models without starting values.

HYBRIDMODELS_REFERENCE names the folder of reference data.
"""

import os
from pathlib import Path

import hybridmodels as hm

MODELS = {
    "pheno": """
        A -> : CL*WGT / volume * A
        add AMT to A
        volume = V*WGT*(1 + low_apgar*if(APGR < 5, 1, 0))
        DV = A / volume
        fit CL, V, low_apgar in [-1, inf], cv
        random CL, V
        noise DV = normal(cv*DV)""",
    "warfarin": """
        gut -> A : ka*gut
        A -> : CL*(wt/70)^0.75 * cp
        add amt to gut
        cp = A / (V*wt/70)
        fit ka, V, CL, floor, share
        random ka, V, CL
        noise cp = normal(sqrt(floor^2 + (share*cp)^2))""",
    "orange": """
        circumference = Asym / (1 + exp(-(t - xmid)/scal))
        fit Asym in [-inf, inf], xmid, scal
        random Asym""",
    "dimethenamid": """
        DMTA = DMTA_0*(g*exp(-k1*t) + (1 - g)*exp(-k2*t))
        fit DMTA_0 in [-inf, inf], k1, k2, g in [0, 1], a, b
        random DMTA_0, k1, k2, g
        noise DMTA = normal(sqrt(a^2 + (b*DMTA)^2))""",
}


def folder(name):
    return Path(os.environ["HYBRIDMODELS_REFERENCE"]) / "population" / name


def table(name):
    return hm.read_data(folder(name) / "data.csv")


def as_nonmem(fit):
    """The estimates of `pheno`, under the names and on the scales that NONMEM gives them."""
    found = fit.parameters
    return {
        "POP_CL": found["CL"],
        "POP_VC": found["V"],
        "COVAPGR": found["low_apgar"],
        "IIV_CL": fit.random_effects["CL"].sd ** 2,
        "IIV_VC": fit.random_effects["V"].sd ** 2,
        "SIGMA": found["cv"] ** 2,
    }
