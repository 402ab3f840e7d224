"""Field types and checks that several sections of the cluster file share."""

import re
from collections import Counter
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from intent.errors import InputError, quoted
from intent.fields import written_as


def matching(pattern: str, complaint: str, lower: bool = False) -> AfterValidator:
    def check(written: str) -> str:
        if not re.fullmatch(pattern, written.lower() if lower else written, re.A):
            raise InputError(f"{quoted(written)} {complaint}")
        return written.lower() if lower else written

    return AfterValidator(check)


def http_url(written: str) -> str:
    try:
        parts = urlsplit(written)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError("this is not an HTTP URL; write it like http://127.0.0.1:8080")
    return written


def _variable(written: str) -> str:
    # The value is not quoted: a common slip is to paste the secret itself.
    if not re.fullmatch(r"[A-Za-z_]\w*", written, re.A) or written.startswith(("spk_", "spt_")):
        raise InputError("this must name an environment variable, not hold the key")
    return written


def check_distinct(complaint: str, values: list[str]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{complaint} {quoted(value)}; give each its own")


Url = Annotated[str, AfterValidator(http_url), written_as("https?://.*")]
Variable = Annotated[str, AfterValidator(_variable)]
Namespace = Annotated[str, matching(r"[\w/][\w./-]{0,254}", "is not a network namespace; give its name or its path")]
NodeName = Annotated[
    str, matching(r"[\w:][\w.:-]{0,252}", "is not a node; give its IP address or its host name", lower=True)
]
