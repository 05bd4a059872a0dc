"""Where state lives, and how it is written so that a crash leaves nothing half done."""

from ftn_platform.storage.addresses import home, is_local, locate, printable, redact
from ftn_platform.storage.documents import (
    check_format,
    document,
    fingerprint,
    keep_copy,
    lock,
    parse_document,
    read_document,
    write_atomically,
    write_document,
    write_to_disk,
)
from ftn_platform.storage.retries import reaching, retrying, waiting_out_outages

__all__ = [
    "check_format",
    "document",
    "fingerprint",
    "home",
    "is_local",
    "keep_copy",
    "locate",
    "lock",
    "parse_document",
    "printable",
    "reaching",
    "read_document",
    "redact",
    "retrying",
    "waiting_out_outages",
    "write_atomically",
    "write_document",
    "write_to_disk",
]
