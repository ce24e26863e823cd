import pytest

from graphxform.batch.memory import available_memory
from tests.batch.support import write


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/", {"memory.max": "1000\n"}),
        ("0::/pod/job", {"pod/job/memory.max": "max\n", "pod/memory.max": "1000\n", "memory.max": "2000\n"}),
        ("5:cpu:/other\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1000\n"}),
    ],
)
def test_a_container_limits_the_memory(tmp_path, groups, limits):
    assert available_memory(tmp_path) > 2000
    write(tmp_path / "proc/self/cgroup", groups.encode())
    for name, text in limits.items():
        write(tmp_path / "sys/fs/cgroup" / name, text.encode())
    assert available_memory(tmp_path) == 1000
