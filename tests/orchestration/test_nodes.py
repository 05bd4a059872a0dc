import pytest

from ftn_platform.errors import UserError
from ftn_platform.orchestration.nodes import joining


@pytest.mark.parametrize(
    ("name", "value", "cure"),
    [("RAY_ADDRESS", "ray://127.0.0.1:1", "ray job submit"), ("FTN_NODE_WAIT_SECONDS", "1h", "whole number")],
)
def test_a_setting_that_cannot_work_is_refused_before_ray_starts(monkeypatch, name, value, cure):
    monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=cure), joining():
        pass
