"""The manual's examples run, its config reference is complete, and the wheel stands alone."""

import os
import re
import shlex
import shutil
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

PAGES = ["tutorial.md", "parts.md", "models.md", "runs.md", "sweeps.md", "clusters.md"]
SMALL = ["data.limit=400", "data.history=12", "data.horizon=2", "model.hidden=4", "train.epochs=1"]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def released_page(name):
    with zipfile.ZipFile(ROOT / "tests/format_1.zip") as archive:
        return archive.read(f"manual/{name}").decode()


@pytest.mark.parametrize("read", [page, released_page])
def test_the_python_examples_run(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", read("python.md"), re.S))
    exec(code, {"__name__": "notebook"})
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("read", "name"),
    [(page, name) for name in PAGES]
    + [(released_page, name) for name in ["ablations.md", *PAGES[3:]]],
)
def test_the_commands_run(read, name, cli, tmp_path, monkeypatch):
    """Those of the first three pages are made small. The released ones run as they are."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    for path, content in re.findall(r"`(my_conf/\S+)`:\n\n```\w+\n(.*?)```", read(name), re.S):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(content)
    commands = "".join(re.findall(r"```sh tested\n(.*?)```", read(name), re.S))
    for line in commands.replace("\\\n", "").splitlines():
        _, *arguments = shlex.split(line)
        is_made_small = name in PAGES[:3] and arguments[0] == "train"
        status, output = cli(
            *arguments, *([*SMALL, "wandb.mode=disabled"] if is_made_small else [])
        )
        assert status == 0, output
    tables = [pd.read_csv(path) for path in tmp_path.glob("runs/*/results.csv")]
    assert tables and all(table["test_mse"].is_unique for table in tables)


def test_the_manual_shows_each_example_as_it_is():
    shown = re.findall(r"\(\.\./examples/(\S+)\):\n\n```python\n(.*?)```", page("parts.md"), re.S)
    assert dict(shown) == {
        path.name: path.read_text("utf-8") for path in ROOT.glob("examples/*.py")
    }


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
