import pytest

from onnxferry_bench.backends.base import Runner
from onnxferry_bench.harness import cpu_wait
from onnxferry_bench.harness.cpu_wait import Counters, linux_stolen, linux_waits, wait_share
from onnxferry_bench.harness.worker import Child


@pytest.mark.parametrize(
    ("cpu", "waits", "stolen", "share"),
    [
        (2.0, {"main": 5, "pool": 5}, 0, 0),
        (1.5, {"main": 5, "pool": 5.5}, 0, 0.5),
        (1.0, {"main": 5.5, "pool": 5.5}, 0, 0.5),
        (1.0, {"main": 5, "new": 0.3}, 0, 0.3),
        (2.0, {"main": 5.4, "pool": 5.3, "new": 0.3}, 0, 0),
        (1.0, {}, 0.3, 0.3),
        (0.0, {}, 0, 0),
    ],
    ids=["idle", "one busy core", "all busy", "threads come and go", "own threads", "hypervisor", "no counters"],
)
def test_the_wait_share(cpu, waits, stolen, share):
    before = Counters(10, 7, {"main": 5, "pool": 5}, 3)
    assert wait_share(before, Counters(11, 7 + cpu, waits, 3 + stolen), cpus=2) == pytest.approx(share)


def test_linux_counters_are_read_and_may_be_missing(tmp_path):
    assert (linux_waits(tmp_path), linux_stolen(tmp_path)) == ({}, 0)
    for thread, text in (("7", "9 2000000000 1000\n"), ("8", "")):
        (tmp_path / "self/task" / thread).mkdir(parents=True)
        (tmp_path / "self/task" / thread / "schedstat").write_text(text)
    (tmp_path / "stat").write_text("cpu  1 2 3 4 5 6 7 300 0 0\ncpu0 0\ncpu1 0\nintr 5\n")
    assert (linux_waits(tmp_path), linux_stolen(tmp_path)) == ({"7": pytest.approx(1.95)}, 1.5)


@pytest.mark.parametrize(("oversubscribes", "share"), [(False, 0.5), (True, 0)])
def test_a_turn_carries_its_wait(monkeypatch, oversubscribes, share):
    readings = (Counters(second, 0, {"main": second / 2}) for second in range(4))
    monkeypatch.setattr(cpu_wait, "read_counters", lambda: next(readings))
    child = Child()
    child._runner, child._feeds = Runner(len, oversubscribes=oversubscribes), {1: [0]}
    assert child.time(1, 0).wait_share == share
