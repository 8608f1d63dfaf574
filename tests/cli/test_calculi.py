import json

import pytest


def test_a_discrete_fit_remembers_its_calculus(run, tmp_path):
    model, data, out = tmp_path / "decay.model", tmp_path / "decay.csv", tmp_path / "out"
    model.write_text("trace(register(C, 1) >> scale(-k))\nfit k\ndiffusion C = 0.1")
    data.write_text("time,C\n" + "".join(f"{n / 10},{0.97**n}\n" for n in range(1, 11)))
    fitted = run("fit", model, data, "--calculus", "discrete", "--dt", 0.1, "--out", out, "--json")
    assert fitted.exit_code == 0, fitted.stderr
    assert f"{json.loads(fitted.stdout)['parameters']['k']['value']:.6f}" == "0.300000"

    def simulate(*options):
        return run("simulate", out / "fit.hmfit", "--times", *options)

    assert json.loads(simulate(2, "--json", "--rtol", 1e-6).stdout)["C"] == pytest.approx(
        [0.97**20]
    )
    assert simulate(0.25).exit_code == 2
    lines = simulate("1,2", "--calculus", "sde", "--paths", 3, "--seed", 1).stdout.splitlines()
    assert lines[0] == "path,time,C"
    assert [line[0] for line in lines[1:]] == list("112233")
