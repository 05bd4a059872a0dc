import errno

import pytest

from ftn_platform import outages
from ftn_platform.errors import JobError
from ftn_platform.outages import Outage, is_full_disk


def failing(*errors):
    left = list(errors)

    def action():
        if left:
            raise left.pop(0)
        return "done"

    return action


FULL = OSError(errno.ENOSPC, "full")


def test_an_outage_is_waited_out_with_one_warning_and_any_other_error_is_not(monkeypatch):
    monkeypatch.setattr(outages, "_PAUSE_SECONDS", 0)
    warnings = []
    monkeypatch.setattr(outages.log, "warning", lambda *arguments: warnings.append(arguments))
    assert Outage("Full").retry(failing(FULL, FULL, FULL), is_full_disk) == "done"
    assert len(warnings) == 1
    with pytest.raises(PermissionError):
        Outage("Full").retry(failing(PermissionError(errno.EACCES, "no")), is_full_disk)


def test_an_outage_past_the_deadline_ends_in_a_message(monkeypatch):
    monkeypatch.setattr(outages, "TIMEOUT_SECONDS", 0)
    with pytest.raises(JobError, match=r"The disk is full\. Once that is mended"):
        Outage("The disk is full").retry(failing(FULL), is_full_disk)
