import sys

import pytest

from onnxferry import Classifier
from onnxferry.system.cpus import cgroup_quota


@pytest.mark.parametrize(
    ("group", "files", "quota"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("3:cpu,cpuacct:/docker/id", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
    ],
)
def test_container_quotas_are_read(tmp_path, group, files, quota):
    for name, text in {"proc/self/cgroup": group, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quota(tmp_path) == quota


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
def test_a_quota_of_two_on_a_large_host_gives_two_threads(model, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr("onnxferry.system.cpus.cgroup_quota", lambda root: 2.0)
    explanation = Classifier(model).explain()
    assert "(2 threads)" in explanation
    assert "(4 threads)" not in explanation
