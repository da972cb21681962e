"""A job on several hosts ends in a result or a message, whatever happens to one of them."""

import signal
import socket
import threading

import pandas as pd
import pytest

from rnn_jax.experiments.executors import mailbox
from tests.helpers import finish, start, wait_for
from tests.test_cluster import SMALL, results

ENDLESS = "-m seed=0,1 train.epochs=1000000 train.patience=null"


@pytest.fixture
def hosts(series_file, tmp_path):
    """Starts some of two hosts."""
    started = []

    def run(arguments, which=(0, 1)):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{free.getsockname()[1]}"
        command = f"train data.path={series_file} model=gru {SMALL} out={tmp_path / 'hosts'}"
        command += f" cluster.executor=hosts cluster.coordinator={address} cluster.hosts=2"
        for at in which:
            own = f"{command} {arguments} cluster.host={at}".split()
            started.append(start(*own, JAX_COORDINATOR_BIND_ADDRESS=address))
        return started

    yield run
    for process in started:
        process.kill()
        process.communicate()


def test_two_hosts_share_a_search(train, hosts, tmp_path):
    sweep = "-m train.lr=1e-3,1e-2,3e-2 train.epochs=2 search.halving=true search.finalists=1"
    train(*sweep.split())
    first, second = map(finish, hosts(sweep))
    assert "2 hosts" in first and "rank" in first and "rank " not in second
    pd.testing.assert_frame_equal(results(tmp_path / "run"), results(tmp_path / "hosts"))
    assert not list(tmp_path.glob("hosts/.hosts-*"))


def test_a_host_that_never_joins_gets_a_message(hosts, tmp_path):
    (alone,) = hosts("cluster.timeout=1", which=[0])
    assert "Not all hosts joined" in finish(alone, 2)
    assert not (tmp_path / "hosts").exists()


def test_bad_input_on_the_first_host_releases_the_others(hosts, tmp_path):
    first, second = hosts("data.target=absent")
    assert "absent" in finish(first, 2) and "Error" not in finish(second)
    assert not (tmp_path / "hosts").exists()


@pytest.mark.parametrize("dead", [0, 1])
def test_a_dead_host_is_named_and_the_others_work_is_kept(hosts, tmp_path, dead):
    both = hosts("-m seed=0,1 train.epochs=2 cluster.timeout=6")
    wait_for(lambda: list(tmp_path.glob("hosts/.hosts-*/0.0")))  # the shares
    both[dead].kill()
    output = finish(both[1 - dead], 1)
    assert f"Host {dead} did not finish. It gave no sign of life" in output
    assert (tmp_path / f"hosts/trials/t00{1 - dead}/weights.safetensors").exists()


def test_a_signal_to_one_host_stops_all(hosts, tmp_path):
    first, second = hosts(ENDLESS)
    wait_for((tmp_path / "hosts/trials/t001/checkpoint.safetensors").exists)
    second.send_signal(signal.SIGTERM)
    assert "Stopped" in finish(second, 143) and "It was stopped" in finish(first, 1)


def test_a_slow_host_is_awaited_beyond_the_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(mailbox, "_BEAT_SECONDS", 0.02)
    first, second = (mailbox.Mailbox(tmp_path, at, 2, timeout=0.5) for at in range(2))
    threading.Timer(1.5, first.post, ["shares", [1, 2]]).start()
    assert second.receive("shares", [0]) == {0: [1, 2]}
    second.close()
    assert isinstance(first.receive("answer", [1])[1], mailbox.Left)
    first.close()
