"""Who may ask."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token(headers: Headers, token: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
        detail = "The token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def check_local(headers: Headers) -> None:
    """Any web page can make its visitor's browser call the loopback address, or point its own name there."""
    host = headers.get("host", "")
    if not is_loopback(re.sub(r":\d+$", "", host)):
        raise HTTPException(403, "With no token, this server answers only as localhost. Use that, or set a token.")
    if headers.get("origin", f"//{host}").partition("//")[2] != host:
        raise HTTPException(403, "With no token, this server answers no other site's pages. Use its own page.")
