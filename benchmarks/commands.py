"""Every command and its Python function, first and repeated, on small and large inputs.

    python benchmarks/commands.py [PATTERN]      such as "fit: .*species"; by default all cases

Prints a Markdown table of processor seconds on one core. A long case is not repeated.
"""

import json
import re
import sys
import tempfile
import time
from pathlib import Path

from generated import SIZES, check_fit, model_text, network_model, write_table
from timing import one_core, process

WIDE = ["small", "100 species"]
LONG = 10  # seconds

# The command line, the same in Python, and the sizes. FIT is saved at the true values.
JOBS = {
    "fit": (
        "fit MODEL DATA --json",
        lambda hm, f: hm.fit(f["MODEL"], f["DATA"]).to_dict(),
        [*WIDE, "a learned rate", "1,000 weights"],
    ),
    "fit --starts 1": (
        "fit MODEL DATA --starts 1 --json",
        lambda hm, f: hm.fit(f["MODEL"], f["DATA"], starts=1).to_dict(),
        ["100 species, stiff"],
    ),
    "fit --out": (
        "fit KNOWN DATA --starts 1 --out OUT",
        lambda hm, f: hm.fit(f["KNOWN"], f["DATA"], starts=1).write(f["OUT"]),
        ["small", "a million rows", "100 species"],
    ),
    "fit --profile": (
        "fit KNOWN DATA --starts 1 --profile --json",
        lambda hm, f: hm.fit(f["KNOWN"], f["DATA"], starts=1, profile=True).to_dict(),
        ["small", "30 species"],
    ),
    "fit --bootstrap 50": (
        "fit KNOWN DATA --starts 1 --bootstrap 50 --json",
        lambda hm, f: hm.fit(f["KNOWN"], f["DATA"], starts=1, bootstrap=50).to_dict(),
        ["small", "30 species"],
    ),
    "fit --cv": (
        "fit KNOWN DATA --starts 1 --cv --json",
        lambda hm, f: hm.fit(f["KNOWN"], f["DATA"], starts=1, cv=True).to_dict(),
        ["small"],
    ),
    "compare": (
        "compare MODEL RIVAL --data DATA --json",
        lambda hm, f: hm.compare({"true": f["MODEL"], "rival": f["RIVAL"]}, f["DATA"]).to_dict(),
        ["small"],
    ),
    "optimize": (
        "optimize FIT --maximize x1 --until 4 --vary a=0.5:5 --json",
        lambda hm, f: hm.optimize(
            f["FIT"], maximize="x1", until=4, vary={"a": (0.5, 5)}
        ).to_dict(),
        ["small", "100 species"],
    ),
    "simulate": (
        "simulate KNOWN DATA",
        lambda hm, f: hm.simulate(f["KNOWN"], f["DATA"]),
        [*WIDE, "100 species, stiff"],
    ),
    "sample": (
        "sample MODEL DATA --chains 1 --starts 1 --draws 100 --warmup 100 --json",
        lambda hm, f: hm.sample(
            f["MODEL"], f["DATA"], chains=1, starts=1, draws=100, warmup=100
        ).to_dict(),
        ["small", "1,000 experiments", "30 species"],
    ),
    "explain": (
        "explain MODEL DATA --json",
        lambda hm, f: hm.explain(f["MODEL"], f["DATA"]).to_dict(),
        ["a learned rate", "a learned rate, 100 experiments"],
    ),
    "discover": (
        "discover DATA --reactions --json",
        lambda hm, f: hm.discover(f["DATA"], reactions=True).to_dict(),
        ["small"],
    ),
    "verify": ("verify FIT --json", lambda hm, f: hm.verify(hm.load(f["FIT"])).to_dict(), WIDE),
    "design": (
        "design FIT --vary a=0.5:5 --json",
        lambda hm, f: hm.design(f["FIT"], {"a": (0.5, 5)}).to_dict(),
        WIDE,
    ),
    "show": ("show FIT", lambda hm, f: str(hm.load(f["FIT"])), WIDE),
    "convert": (
        "convert KNOWN SBML --set a=1",
        lambda hm, f: hm.write_sbml(f["KNOWN"], f["SBML"], {"a": 1}),
        ["small", "100 species"],
    ),
}  # fmt: skip
FILES = {
    "MODEL": "chain.model", "KNOWN": "known.model", "DATA": "runs.csv", "FIT": "fit.hmfit",
    "RIVAL": "rival.model", "SBML": "chain.xml", "OUT": "out",
}  # fmt: skip
COMMAND = (sys.executable, "-m", "hybridmodels")


def files(folder):
    return {word: Path(folder, name) for word, name in FILES.items()}


def prepare(size, folder, saved):
    own = files(folder)
    if not own["DATA"].exists():
        Path(folder).mkdir(parents=True, exist_ok=True)
        own["MODEL"].write_text(model_text(size))
        own["KNOWN"].write_text(model_text(size, known=True))
        own["RIVAL"].write_text(model_text(size).replace("x2^2", "x2"))
        write_table(size, own["DATA"])
    if saved and not own["FIT"].exists():
        options = "--starts", 1, "--no-plot", "--out", folder
        process(*COMMAND, "fit", own["KNOWN"], own["DATA"], *options)


def in_python(job, name, folder, calls=2):
    """The first call includes importing JAX, reading the model and compiling."""
    import hybridmodels as hm

    size, own, seconds, start = SIZES[name], files(folder), [], time.process_time()
    for word in {"MODEL", "KNOWN", "RIVAL"}.intersection(JOBS[job][0].split()):
        own[word] = network_model(size) if size.weights else hm.read_model(own[word])
    while len(seconds) < int(calls) and sum(seconds) < LONG:
        result = JOBS[job][1](hm, own)
        seconds.append(time.process_time() - start)
        start = time.process_time()
    if job.startswith("fit") and isinstance(result, dict):
        check_fit(size, result)
    print(json.dumps(seconds))


def row(job, name, root):
    (line, _, names), folder = JOBS[job], Path(root, name)
    prepare(SIZES[name], folder, "FIT" in line)
    command = [*COMMAND, *(files(folder).get(word, word) for word in line.split())]
    exits = (0, 1) if job == "sample" else (0,)  # so few draws may be reported as unconverged
    with tempfile.TemporaryDirectory() as cache:
        python = process(sys.executable, __file__, "--python", job, name, folder, cache=cache)
        seconds = json.loads(python.output)
        repeated = len(seconds) > 1 and not SIZES[name].weights  # a Python model has no command
        repeat = repeated and process(*command, cache=cache, exits=exits)
    first = repeated and name == names[0] and process(*command, exits=exits)
    seconds = [*seconds, None][:2] + [run and run.processor for run in (first, repeat)]
    shown = ["" if not x else f"{x:.2g}" if x < 9.5 else f"{x:.0f}" for x in seconds]
    memory = max(run.megabytes for run in (python, first, repeat) if run)
    return f"| `{job}` | {name} | {' | '.join(shown)} | {memory:,.0f} |"


def main(pattern=""):
    one_core()
    print("| | Input | Python, first | Again | Command, first | Repeat | MB |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as root:
        for job, (_, _, names) in JOBS.items():
            for name in names:
                if re.search(pattern, f"{job}: {name}"):
                    print(row(job, name, root), flush=True)


if __name__ == "__main__":
    in_python(*sys.argv[2:]) if sys.argv[1:2] == ["--python"] else main(*sys.argv[1:])
