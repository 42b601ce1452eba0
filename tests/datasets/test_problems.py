import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.dataset import collecting, report


def test_a_report_raises_except_while_collecting():
    with collecting() as problems:
        report(InputError("one"))
        report(InputError("two"))
    with pytest.raises(InputError, match="three"):
        report(InputError("three"))
    assert list(map(str, problems)) == ["one", "two"]
