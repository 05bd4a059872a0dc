import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform import storage


@given(st.text("aZ09+/=%-_", min_size=1).map("k{}".format), st.sampled_from(["", "::HR/*"]))
def test_no_secret_survives_redaction(secret, pattern):
    assert storage.redact(f"s3://key:{secret}@bucket/set{pattern}") == f"s3://bucket/set{pattern}"
    assert (
        storage.redact(f"https://me:{secret}@host:81/a.zip?sig={secret}{pattern}") == f"https://host:81/a.zip{pattern}"
    )


@pytest.mark.parametrize(
    "location",
    ["me:you@home?", "s3://bucket/a@2x.png", "s3://b::*@2x.png", "http://[::1]:80/a@b", "hf://me/set@v1?split=test"],
)
def test_an_address_with_no_secret_is_left_alone(location):
    assert storage.redact(location) == location
