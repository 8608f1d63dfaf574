"""The outline of a report, which becomes files in a folder or the output of a notebook's cell."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hybridmodels.data import Dataset
from hybridmodels.models import Model
from hybridmodels.reporting.page import Part, Picture, fragment, page
from hybridmodels.reporting.record import Record, record_section, without_folders
from hybridmodels.reporting.sections import Answer, Section, as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Described(ABC):
    """A result that prints its sections, and shows them as HTML in a notebook."""

    @abstractmethod
    def sections(self) -> list[Section]: ...

    def __str__(self) -> str:
        return as_text(self.sections())

    def _repr_html_(self) -> str:
        return fragment("", self.sections())


class Plot(NamedTuple):
    kind: str
    """Also the name of its file."""
    title: str
    draw: Callable[[], "Figure"]


class Report(NamedTuple):
    """It opens with its answer, and its page closes with its record."""

    title: str
    answer: Answer
    body: Sequence[Section | Plot]
    record: Record
    models: Sequence[Model]
    tables: Sequence[Dataset]

    def files(self, appendix: Iterable[Section] = ()) -> dict[str, bytes]:
        """report.html, and a file for each plot. The `appendix` is too long for a notebook."""
        pictures, missing = draw_plots(self._plots)
        record = record_section(self.record, self.models, self.tables)
        parts = [*self._parts(pictures, missing), *appendix, record]
        report = page(self.title, parts, without_folders(self.models, self.tables))
        return {f"{kind}.png": x.png for kind, x in pictures.items()} | {"report.html": report}

    def in_notebook(self) -> str:
        """With only the curves, and any learned rates."""
        parts = self._parts(
            *draw_plots(x for i, x in enumerate(self._plots) if i == 0 or x.kind == "learned")
        )
        return fragment(self.title, parts, without_folders(self.models, self.tables))

    @property
    def _plots(self) -> list[Plot]:
        return [part for part in self.body if isinstance(part, Plot)]

    def _parts(self, pictures: dict[str, Picture], missing: Section) -> list[Part]:
        body = (pictures.get(x.kind) if isinstance(x, Plot) else x for x in self.body)
        # The answer has the warnings.
        return [self.answer, *(x for x in body if x and x.title != "Warnings"), missing]


def draw_plots(plots: Iterable[Plot]) -> tuple[dict[str, Picture], Section]:
    """The pictures by kind, and a section on those that failed.

    A failure only warns, since the other results are worth more than any one plot.
    """
    pictures, failures = {}, []
    for kind, title, draw in plots:
        from hybridmodels.reporting.canvas import PAGE_DPI, as_png  # imports Matplotlib

        try:
            figure = draw()
            pictures[kind] = Picture(title, as_png(figure), round(PAGE_DPI * figure.get_figwidth()))
        except Exception as error:
            failures.append(f"The plot {kind!r} could not be drawn: {error}")
            warnings.warn(failures[-1], stacklevel=2)
    return pictures, Section("Missing plots", notes=failures, warning=True)
