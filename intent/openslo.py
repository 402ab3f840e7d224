"""Latency and error objectives from OpenSLO v1 files.

OpenSLO says where a measure comes from, and not what it is. The metric and its unit therefore come from annotations,
or else from the words of the query. Where neither tells, nothing is guessed.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from pydantic import ValidationError

from intent import conflicts
from intent.documents import cause_of, documents_of, errors_from
from intent.errors import InputError, quoted
from intent.objective import Objective
from intent.schema import Intent
from intent.tree import Node
from intent.units import plain

API_VERSION = "openslo/v1"

_METRICS = {
    "ttft": "ttft|first token",
    "itl": "itl|inter ?token",
    "tpot": "tpot|per output token",
    "kv_transfer_time": "kv transfer",
    "e2e": "e2e|end to end|request (duration|latency)",
}
_UNITS = {"s": "seconds?", "ms": "ms|millis|milliseconds?"}
_ERRORS = "errors?|availability|available|success(ful)?|fail(ed|ures?)?|completed|outcome|status|code|5xx"
_BUCKET = re.compile(r"""\ble\s*[=:]\s*["']?([^\s"',}]+)""")


class Imported(NamedTuple):
    intents: list[Intent]
    notes: list[str]


def import_openslo(files: Sequence[tuple[bytes, str]]) -> Imported:
    """An intent for each SLO, about the class that is its service. An SLI may stand in another of the files."""
    documents = []
    for data, source in files:
        with errors_from(source):
            documents += [(_checked(document), source) for document in documents_of(data)]
    indicators = {_text(each, "metadata", "name"): each for each, _ in documents if _kind(each) == "sli"}
    imported = Imported([], [])
    for document, source in documents:
        if _kind(document) == "slo":
            with errors_from(source):
                imported.intents.append(_intent(document, indicators))
            imported.notes.extend(f"{imported.intents[-1].name}: {note}" for note in _notes(document))
    if not imported.intents:
        raise InputError("there is no document of kind SLO", files[0][1] if len(files) == 1 else None)
    conflicts.check(imported.intents)
    return imported


def _checked(document: Node) -> Node:
    if (written := _text(document, "apiVersion")).lower() != API_VERSION:
        raise InputError(f"apiVersion is {quoted(written)}; only {API_VERSION} can be imported", line=document.line)
    return document


def _intent(slo: Node, indicators: dict[str, Node]) -> Intent:
    indicator = _at(slo, "spec", "indicator") or indicators.get(_text(slo, "spec", "indicatorRef"))
    listed = _at(slo, "spec", "objectives")
    if indicator is None:
        raise InputError("the SLO has no indicator, or refers to an SLI that none of the files holds", line=slo.line)
    if listed is None or not isinstance(listed.value, list) or not listed.value:
        raise InputError("the SLO has no list of objectives", line=slo.line)
    if (method := _text(slo, "spec", "budgetingMethod")).lower() not in ("", "occurrences"):
        raise InputError(f"Setpoint counts requests, so it takes Occurrences and not {quoted(method)}", line=slo.line)
    objectives = []
    for node in listed.value:
        try:
            objectives.append(Objective.parse(_objective(slo, indicator, node)))
        except InputError as error:
            raise InputError(error.cause, line=node.line) from None
    fields = {
        "class": _annotation(slo, "class") or _text(slo, "spec", "service"),
        "priority": _annotation(slo, "priority"),
    }
    if not fields["class"]:
        raise InputError("the SLO has no service; add one, or the annotation setpoint/class", line=slo.line)
    stated = {key: value for key, value in fields.items() if value}
    try:
        return Intent.model_validate({"name": _text(slo, "metadata", "name"), "objectives": objectives, **stated})
    except ValidationError as error:
        raise InputError(cause_of(error), line=slo.line) from None


def _objective(slo: Node, indicator: Node, objective: Node) -> str:
    """As one would type it."""
    threshold, ratio = (_at(indicator, "spec", key) for key in ("thresholdMetric", "ratioMetric"))
    if bool(threshold) == bool(ratio) or _at(objective, "indicator") or _at(objective, "indicatorRef"):
        raise InputError("the SLO needs one indicator, with either a thresholdMetric or a ratioMetric")
    query = " ".join(_strings(threshold or ratio))
    names = " ".join(_text(each, "metadata", key) for each in (slo, indicator) for key in ("name", "displayName"))
    percent, stated = _percent(objective), _annotation(slo, "metric").lower()
    bucket = set(_BUCKET.findall(" ".join(_strings(_at(ratio, "good")))))
    if threshold:
        if _text(objective, "op").lower() not in ("lt", "lte"):
            raise InputError("only an upper bound on a latency can be imported; op must be lt or lte")
        if re.search(r"quantile|percentile|\b(avg|p\d\d)\b", query, re.I):
            raise InputError("the query is a statistic already; state that directly, like ttft p95 <= 800ms")
        limit = _text(objective, "value")
    elif len(bucket) == 1:
        limit = bucket.pop()
    elif stated == "error_rate" or (not stated and _is_about_errors(f"{query} {names}")):
        return f"error_rate <= {100 - percent:f}%"
    else:
        raise InputError(
            "the ratio counts neither errors nor one `le` bucket; for errors, set setpoint/metric to error_rate"
        )
    metric = stated or _one_of(_METRICS, [query, names], "setpoint/metric")
    unit = _annotation(slo, "unit") or _one_of(_UNITS, [query], "setpoint/unit")
    return f"{metric} p{percent:f} <= {limit}{unit}"


def _percent(objective: Node) -> Decimal:
    given = [(_text(objective, key), scale) for key, scale in (("target", 100), ("targetPercent", 1))]
    try:
        (percent,) = (Decimal(plain(written)) * scale for written, scale in given if written)
        if 0 < percent <= 100 and percent == round(percent, 6):
            return percent.normalize()
    except (ValueError, ArithmeticError):
        pass
    raise InputError("an objective needs either a target above 0 and up to 1, or a targetPercent up to 100")


def _is_about_errors(text: str) -> bool:
    return _says(_ERRORS, text) and not _says("|".join([*_METRICS.values(), "latency|duration|slow|cache"]), text)


def _one_of(choices: dict[str, str], texts: list[str], annotation: str) -> str:
    """By the first of the texts that names any."""
    for text in texts:
        if found := [choice for choice, words in choices.items() if _says(words, text)]:
            if len(found) == 1:
                return found[0]
            break
    raise InputError(f"the query does not tell; set the annotation {annotation} to one of {', '.join(choices)}")


def _says(words: str, text: str) -> bool:
    return bool(re.search(rf"\b({words})\b", re.sub(r"[\W_]+", " ", text.lower())))


def _notes(slo: Node) -> Iterator[str]:
    if _at(slo, "spec", "timeWindow"):
        yield "its timeWindow is for reporting, so the intent has the default window of 60s"
    if _at(slo, "spec", "alertPolicies"):
        yield "its alertPolicies are not imported"


def _kind(document: Node) -> str:
    return _text(document, "kind").lower()


def _annotation(slo: Node, name: str) -> str:
    return _text(slo, "metadata", "annotations", f"setpoint/{name}")


def _at(node: Node | None, *keys: str) -> Node | None:
    for key in keys:
        children = node.value if node and isinstance(node.value, dict) else {}
        node = next((child for written, child in children.items() if written.lower() == key.lower()), None)
    return node if node and node.value is not None else None


def _text(node: Node, *keys: str) -> str:
    found = _at(node, *keys)
    return found.value.strip() if found and isinstance(found.value, str) else ""


def _strings(node: Node | None) -> Iterator[str]:
    value = node.value if node else None
    if isinstance(value, str):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(child)
