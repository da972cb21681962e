"""The manual's examples run, its config reference is complete, and the wheel stands alone."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from rnn_jax.config import run as run_config
from rnn_jax.config import trial as config
from rnn_jax.config.settings import keys_of
from tests.helpers import MODEL_CLASSES, ROOT


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page("python.md"), re.S)), {})
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("name", ["ablations.md", "runs.md", "sweeps.md", "clusters.md"])
def test_the_quick_commands_run(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, content in re.findall(r"`(my_conf/\S+)`:\n\n```\w+\n(.*?)```", page(name), re.S):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(content)
    (block,) = re.findall(r"```sh tested\n(.*?)```", page(name), re.S)
    for line in block.splitlines():
        status, output = cli(*shlex.split(line)[1:])
        assert status == 0, output
    (results,) = tmp_path.glob("runs/*/results.csv")
    assert pd.read_csv(results)["test_mse"].is_unique


def test_every_setting_is_in_the_reference():
    kinds = [config.DataConfig, config.TrainConfig, run_config.SearchConfig]
    kinds += [run_config.EngineConfig, run_config.ClusterConfig, run_config.WandbConfig]
    kinds += [*MODEL_CLASSES]
    keys = {f"{kind.section}.{key}" for kind in kinds for key in keys_of(kind)}
    sections = "|".join({kind.section for kind in kinds})
    assert set(re.findall(rf"`((?:{sections})\.\w+)`", page("config.md"))) == keys


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    code = (
        "import sys; from rnn_jax import cli, resources; print(resources.bundled('conf'));"
        "sys.exit(cli.main('train -m sweep=depth model=naive out=run wandb.mode=disabled'.split())"
        " or cli.main(['report', 'run']))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert str(tmp_path / "site").encode() in output and (tmp_path / "run/report.html").exists()


def test_the_accelerator_benchmark_runs_small():
    script = [sys.executable, ROOT / "scripts/benchmark_gpu.py", "--small", "--cases", "lstm"]
    assert "4 trials" in subprocess.check_output([*script, "--peer-workers"], text=True)
