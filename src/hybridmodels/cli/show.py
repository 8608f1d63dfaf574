"""`hybridmodels show`."""

from hybridmodels.formats import is_saved_fit
from hybridmodels.reporting import sections

from . import inputs, options


def show(model: options.ModelOrFit, debug: options.Debug = False) -> None:
    """Print a model's differential equations, or those and the summary of a saved fit."""
    from hybridmodels.reporting.equations import equations, unstated

    found = inputs.read_source(model)
    system = getattr(getattr(found, "model", found), "equations", found)
    if is_saved_fit(model):
        sections.show([*equations(system), *found.sections()])
    else:
        sections.show([part._replace(notes=unstated(system)) for part in equations(system)])
