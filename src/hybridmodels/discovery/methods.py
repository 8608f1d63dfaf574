"""Where the candidates of `discover` come from: the search, the learned proposer, or both."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .proposer.proposals import Proposals, Sampling
from .proposer.words import VARIABLES
from .search.budget import Budget
from .search.ranking import FormulaFit
from .search.rounds import FormulaSearch
from .tasks.odes import Trajectories
from .tasks.relations import Relation

METHODS = ("search", "proposer", "both")


@dataclass(frozen=True)
class CandidateSource:
    name: str
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise ValueError(f"There is no method {self.name!r}. Use search, proposer or both.")
        if self.sampling.weights is not None and self.name == "search":
            raise ValueError("The search has no weights. Use the method proposer or both.")

    def search(
        self, task: Trajectories | Relation, budget: Budget, admit: Callable[[FormulaFit], bool]
    ) -> FormulaSearch:
        """With more variables than the proposer reads, `both` is the search alone."""
        count = len(task.space.variables)
        if self.name == "proposer" and count > len(VARIABLES):
            raise ValueError(
                f"The proposer reads {len(VARIABLES)} variables at most, and these data have "
                f"{count}: {', '.join(task.space.names)}. Use the method search."
            )
        if self.name == "search" or count > len(VARIABLES):
            return FormulaSearch(task, budget, admit)
        return FormulaSearch(
            task, budget, admit, Proposals(task, self.sampling), self.name == "both"
        )
