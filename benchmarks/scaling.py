"""How time and memory grow with the size of a problem. Each case is a process of its own.

The first fit includes compilation; the quickest of three more does not.
All include standard errors.
"""

import json
import sys
import time

from generated import SIZES, check_fit, model_text, table
from timing import one_core, process

CASES = [
    "small",
    "100 experiments",
    "1,000 experiments",
    "100 local constants",
    "1,000 local constants",
    "100,000 rows",
    "a million rows",
]


def run(size):
    import hybridmodels as hm

    model, data, seconds = hm.Model.parse(model_text(size)), hm.read_data(table(size)), []
    for _ in range(4):
        start = time.process_time()
        result = hm.fit(model, data, starts=1).to_dict()
        seconds.append(time.process_time() - start)
    check_fit(size, result)
    print(json.dumps([seconds[0], min(seconds[1:])]))


if len(sys.argv) > 1:
    run(SIZES[sys.argv[1]])
else:
    one_core()
    for name in CASES:
        done = process(sys.executable, __file__, name)
        first, later = json.loads(done.output)
        print(f"{name}: {first:.2f} s, then {later:.3f} s; {done.megabytes:.0f} MB", flush=True)
