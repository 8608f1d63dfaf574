"""Problems of the PEtab benchmark collection and test suite, against published results."""

import shutil

import libsbml
import numpy as np
import pandas as pd
import pytest
import yaml

import hybridmodels as hm

PUBLISHED = {
    "Boehm_JProteomeRes2014": -138.22200,
    "Crauste_CellSystems2017": -190.96522,
    "Bruno_JExpBot2016": 46.68818,
    "Sneyd_PNAS2002": 319.79178,
    "Brannmark_JBC2010": -141.88911,
    "Bachmann_MSB2011": 418.40573,
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_nominal_values_give_the_published_log_likelihood(reference, name):
    fit = hm.fit(reference / "petab" / name / f"{name}.yaml", steps=0)
    assert fit.log_likelihood == pytest.approx(PUBLISHED[name], abs=0.01)


@pytest.mark.parametrize("name", ["Boehm_JProteomeRes2014", "Bruno_JExpBot2016"])
def test_random_starts_reach_the_published_optimum(reference, name, tmp_path):
    folder = shutil.copytree(
        reference / "petab" / name, tmp_path / name, copy_function=shutil.copyfile
    )
    table = pd.read_csv(file := folder / f"parameters_{name}.tsv", sep="\t")
    table.loc[table.estimate == 1, "nominalValue"] = np.nan
    table.to_csv(file, sep="\t", index=False)
    fit = hm.fit(folder / f"{name}.yaml")
    assert fit.converged and fit.log_likelihood == pytest.approx(PUBLISHED[name], abs=0.01)


def test_a_published_model_survives_import_and_export(reference, runner, tmp_path):
    [original] = (reference / "petab" / "Boehm_JProteomeRes2014").glob("*.xml")
    model = hm.read_sbml(original)
    hm.write_sbml(model, tmp_path / "out.xml")
    times, selections = [0, 5, 60, 240], [f"[{state}]" for state in model.states]
    found, expected = (runner(path, times, selections) for path in (tmp_path / "out.xml", original))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("case", [7, 17, 23, 25, 27, 29, 31])
def test_cases_of_format_2(reference, case):
    stem = reference / "petab" / "format2" / f"{case:04}" / f"_{case:04}"
    solution = yaml.safe_load(stem.with_name(f"{stem.name}_solution.yaml").read_text())
    fit = hm.fit(stem.with_suffix(".yaml"), steps=0)
    assert fit.log_likelihood == pytest.approx(solution["llh"], abs=solution["tol_llh"])
    if "log_prior" in solution:
        assert fit.log_prior == pytest.approx(sum(solution["log_prior"].values()))


@pytest.mark.parametrize("name", ["Liu_IFACPapersOnLine2025", "Armistead_CellDeathDis2024"])
def test_published_models_agree_with_libroadrunner(reference, runner, name):
    [path] = (reference / "petab" / name).glob("*.xml")
    model, times = hm.read_sbml(path), [0, 0.5, 2, 5, 12, 30]
    document = libsbml.readSBML(str(path))  # which has to outlive its species
    species = document.getModel().getListOfSpecies()
    own = {s.getId(): s.getHasOnlySubstanceUnits() for s in species if s.getId() in model.states}
    expected = runner(path, times, [n if is_amount else f"[{n}]" for n, is_amount in own.items()])
    found = hm.simulate(model, times=times)
    for state, column in zip(own, expected.T):
        np.testing.assert_allclose(found[state], column, 1e-5, 1e-6 * abs(column).max())
