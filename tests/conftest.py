import functools
import os
import re

import pytest
import submitit  # noqa: F401  Its logging set-up would close a stream that a running test captures

from rnn_jax.cli import main
from rnn_jax.compiler import cpu_options, quick_options
from rnn_jax.runtime import rare_collections
from tests.helpers import ROOT, hourly_frame, read_text

_, *SLOW = (ROOT / "tests/slow.txt").read_text().splitlines()


def pytest_itemcollected(item):
    if any(re.search(pattern, item.nodeid) for pattern in SLOW):
        item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test reads the user's data folder, cache or W&B login, or reaches W&B's servers."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [n for n in os.environ if n.startswith(("WANDB_", "RNN_JAX_"))]:
            patch.delenv(name)
        for name in ("RNN_JAX_CACHE", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR"):
            patch.setenv(name, str(home / name))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        flags = (f"--{name}={str(value).lower()}" for name, value in quick_options().items())
        patch.setenv("XLA_FLAGS", " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip())
        shared = tmp_path_factory.getbasetemp()  # by all workers, and the commands that they start
        compiled = str(
            (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "compiled"
        )
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.chdir(home)

        import jax

        from rnn_jax.training.devices import usable_devices

        jax.config.update("jax_compilation_cache_dir", compiled)
        jax.config.update("jax_traceback_in_locations_limit", 0)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_default_matmul_precision", "highest")
        usable_devices()  # or the first command that needs no accelerator would hide it from all
        with rare_collections():
            yield


@pytest.fixture(scope="module", autouse=True)
def quick_compiler(request, isolated):
    """Tiny models train too briefly to repay optimising. Some modules test the real options."""
    with pytest.MonkeyPatch.context() as patch:
        optimises = getattr(request.module, "OPTIMISES", False)
        patch.setattr(
            "rnn_jax.training.program.cpu_options",
            lambda small: cpu_options(small) if optimises else quick_options(),
        )
        if not (optimises or getattr(request.module, "CHANGES_CODE", False)):
            from tests.shared_programs import share_programs  # it imports JAX

            share_programs(patch)
        yield


@pytest.fixture(scope="session")
def series_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("series") / "load.csv"
    hourly_frame().to_csv(path, index=False)
    return path


@pytest.fixture
def cli(capsys):
    """Runs `rnn-jax` in this process, and returns its status and all that it printed."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run


@pytest.fixture
def train(cli, series_file, tmp_path):
    """A tiny `rnn-jax train` into tmp_path / "run". Later arguments win."""

    def run(*arguments, status=0, small=("model.hidden=4", "model.depth=1")):
        base = [f"data.path={series_file}", "data.history=12", "data.horizon=2", "model=gru"]
        base += [*small, "train.epochs=2", "wandb.mode=disabled"]
        settings = {a.partition("=")[0]: a for a in [*base, f"out={tmp_path / 'run'}", *arguments]}
        got, output = cli("train", *settings.values())
        assert got == status, output
        return output

    return run


@pytest.fixture
def read(tmp_path):
    """Saves a text, and reads it with these data settings."""
    return functools.partial(read_text, tmp_path)
