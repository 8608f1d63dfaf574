"""Sample 10,000 circuits, and read each as a user's model file would be read.

python benchmarks/proposer_validity.py [WEIGHTS]
"""

import sys

import numpy as np

from hybridmodels.discovery.proposer import network, sampling, words
from hybridmodels.discovery.proposer.training import lessons
from hybridmodels.equations import ModelError, parse

TASKS, SAMPLES = 250, 40


def is_valid(circuit, order):
    """A circuit of the right type has no inputs, and gives one equation or one output."""
    try:
        system = parse(words.circuit_text(circuit, order) + " >> name(y)")
    except ModelError as error:
        print(error)
        return False
    return len(system.states) == order and "y" in system.definitions


if __name__ == "__main__":
    proposer, rng, valid = network.load(*sys.argv[1:]), np.random.default_rng(2**40), []
    for task in lessons.fresh_tasks(rng, 10 * TASKS)[:TASKS]:
        written = sampling.write(
            proposer, task.tokens[None], len(task.points), [1.5] * SAMPLES, rng
        )
        valid += [is_valid(circuit, task.view.order) for circuit in written.circuits[0]]
    print(f"{sum(valid):,} of {len(valid):,} are valid")
