"""`hybridmodels show`."""

from hybridmodels.formats import PETAB_SUFFIXES, SBML_SUFFIXES
from hybridmodels.reporting import sections

from . import inputs, options


def show(model: options.ModelOrFit, debug: options.Debug = False) -> None:
    """Print a model's differential equations, or those and the summary of a saved fit."""
    from hybridmodels.equations import read_system
    from hybridmodels.reporting.equations import equations, unstated

    if not inputs.is_saved_fit(model):
        foreign = model.suffix.lower() in (*SBML_SUFFIXES, *PETAB_SUFFIXES)
        system = inputs.read_model(model).equations if foreign else read_system(model)
        sections.show([part._replace(notes=unstated(system)) for part in equations(system)])
        return
    from hybridmodels.api.saving import load

    fit = load(model)
    sections.show([*equations(fit.model.equations), *fit.sections()])
