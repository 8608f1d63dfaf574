"""The nucleation example as a whole process, beside jax-hybridmodels.

python benchmarks/nucleation.py PYTHON_WITH_JAX_HYBRIDMODELS
"""

import sys
from pathlib import Path

from timing import first_and_repeat, process

HERE = Path(__file__).parent
EXAMPLE = HERE.parent / "examples" / "supersaturation_poly" / "train_supersaturation_poly.py"

peer = min(process(sys.argv[1], HERE / "peers" / "nucleation.py") for _ in range(2))
print(f"jax-hybridmodels: {peer.seconds:.2f} s, {peer.megabytes:.0f} MB")
for label, ours in zip(
    ("empty cache", "repeat"), first_and_repeat(sys.executable, EXAMPLE, "--no-plot")
):
    ratio = peer.seconds / ours.seconds
    print(f"ours, {label}: {ours.seconds:.2f} s, {ours.megabytes:.0f} MB, {ratio:.1f}x faster")
