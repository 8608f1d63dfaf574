"""Tree search over words, guided by the policy and the value head."""

from collections.abc import Sequence

import numpy as np

from hybridmodels.discovery.proposer.network import Proposer
from hybridmodels.discovery.proposer.sampling import FREE, write
from hybridmodels.discovery.proposer.words import END, LENGTH, WORDS, Words

from .rewards import Judge, rewards

_GREED = 8.0  # how many nats of preference a whole reward is worth
_LEAST = 0.003  # a share of the prior for each allowed word, so that the search can overrule it


class Node:
    """The start of a circuit. `open` is the share of the prior below each word yet to be seen."""

    def __init__(self, policy: np.ndarray, value: float) -> None:
        self.policy, self.value = policy, value
        explored = policy + _LEAST * (policy > 0)
        self.prior = explored / explored.sum()
        self.open = np.ones(len(WORDS))
        self.best = np.full(len(WORDS), np.nan)
        self.children: dict[int, Node] = {}

    def improved(self, prior: np.ndarray) -> np.ndarray:
        """The prior, tilted by the best reward after each word, or else by the value head."""
        worth = np.where(np.isnan(self.best), self.value, self.best)
        shares = prior * np.exp(_GREED * (worth - worth.max()))
        return shares / shares.sum()


class Tree:
    """No circuit is written twice, so every simulation tells something new."""

    def __init__(self) -> None:
        self.root: Node | None = None
        self.best: tuple[float, Words] = (-1.0, ())

    def select(self, rng: np.random.Generator) -> list[int]:
        """The words down to one that has not been tried there."""
        node, words = self.root, []
        while node:
            prior = node.prior * node.open
            if not prior.any():
                break
            shares = np.cumsum(node.improved(prior))
            words.append(int(np.searchsorted(shares, rng.random() * shares[-1], "right")))
            node = node.children.get(words[-1])
        return words

    def add(self, circuit: Words, policy: np.ndarray, value: np.ndarray, reward: float) -> None:
        """Enter a circuit with what the heads said along it, and back its reward up."""
        self.root = self.root or Node(policy[0], value[0])
        path = [self.root]
        for place, word in enumerate(circuit, 1):
            if word not in path[-1].children:
                path[-1].children[word] = Node(policy[place], value[place])
            path.append(path[-1].children[word])
        left = 0.0
        for node, word in zip(reversed(path), reversed((*circuit, END))):
            node.best[word], node.open[word] = np.fmax(node.best[word], reward), left
            left = node.prior @ node.open
        self.best = max(self.best, (reward, circuit))

    def targets(self) -> np.ndarray:
        """The improved policy before each word of the best circuit."""
        node, rows = self.root, np.zeros((LENGTH, len(WORDS)), np.float32)
        for place, word in enumerate((*self.best[1], END)):
            assert node is not None
            rows[place], node = node.improved(node.policy), node.children.get(word)
        return rows


def search_trees(
    network: Proposer, judges: Sequence[Judge], waves: int, width: int, rng: np.random.Generator
) -> tuple[list[Tree], list[Words], np.ndarray]:
    """A tree for each judge, and the first circuit of each with its reward.

    A wave picks `width` leaves in every tree, and lets the policy finish their circuits.
    """
    tokens = np.array([judge.task.tokens for judge in judges])
    variables = [len(judge.task.points) for judge in judges]
    trees, first = [Tree() for _ in judges], None
    for _ in range(waves):
        given = np.full((len(trees), width, LENGTH), FREE)
        for tree, rows in zip(trees, given):
            for row in rows:
                start = tree.select(rng)
                row[: len(start)] = start
        written = write(network, tokens, variables, np.ones(width), rng, given)
        circuits = written.circuits
        earned = rewards(judges, circuits)
        for tree, *results in zip(trees, circuits, written.policy, written.value, earned):
            for result in zip(*results):
                tree.add(*result)
        first = first or ([own[0] for own in circuits], earned[:, 0])
    assert first is not None
    return trees, *first
