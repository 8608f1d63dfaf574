"""`hybridmodels show`."""

from hybridmodels.formats import is_saved_fit
from hybridmodels.reporting import sections

from . import inputs, options


@options.reads_tables
def show(
    model: options.ModelOrFit,
    data: options.OptionalData = None,
    *,
    reading: options.Reading,
    debug: options.Debug = False,
) -> None:
    """Print a model's equations and how it understands the tables, or a saved fit's summary."""
    from hybridmodels.reporting.equations import equations, unstated

    if data:
        source, table = inputs.read_model(model, data, reading)

        from hybridmodels.api.showing import show

        overview = show(source, table)
        sections.show(overview.sections())
        if overview.refusal:
            raise ValueError(overview.refusal)
        return
    found = inputs.read_source(model)
    system = getattr(getattr(found, "model", found), "equations", found)
    if is_saved_fit(model):
        sections.show([*equations(system), *found.sections()])
    else:
        sections.show([part._replace(notes=unstated(system)) for part in equations(system)])
