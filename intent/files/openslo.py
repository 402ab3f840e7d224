"""Latency and error objectives from OpenSLO v1 files. An SLO is imported only if all that it says is understood."""

import re
from collections.abc import Sequence
from decimal import Decimal
from difflib import get_close_matches
from typing import NamedTuple

from pydantic import ValidationError

from intent import conflicts
from intent.errors import InputError, errors_from, quoted, suggest
from intent.files import indicators, promql
from intent.files.documents import cause_of, documents_of, keys_of, normalized_key
from intent.files.indicators import Indicator, Stated
from intent.files.tree import YamlNode
from intent.objective import Objective
from intent.schema import MAX_WINDOW_S, Intent
from intent.units import parse_duration, plain

API_VERSION = "openslo/v1"

_KINDS = ("SLO", "SLI", "Service", "DataSource", "AlertPolicy", "AlertCondition", "AlertNotificationTarget")
_ANNOTATIONS = tuple(f"setpoint/{name}" for name in ("class", "priority", "metric", "unit"))
_KEYS = {
    "a document": "apiVersion kind metadata spec",
    "metadata": "name displayName labels annotations namespace",
    "an SLO": "description service indicator indicatorRef timeWindow budgetingMethod objectives alertPolicies",
    "an SLI": "description thresholdMetric ratioMetric",
    "ratioMetric": "counter good bad total raw rawType",
    "an objective": "displayName op value target targetPercent timeSliceTarget timeSliceWindow indicator indicatorRef"
    " compositeWeight",
    "timeWindow": "duration isRolling calendar",
}
_DAY_S = 86400
_WINDOW_UNITS_S = {
    "m": 60,
    "h": 3600,
    "d": _DAY_S,
    "w": 7 * _DAY_S,
    "M": 30 * _DAY_S,
    "Q": 91 * _DAY_S,
    "Y": 365 * _DAY_S,
}


class Imported(NamedTuple):
    intents: list[Intent]
    notes: list[str]


def import_openslo(files: Sequence[tuple[bytes, str]]) -> Imported:
    """An intent for each SLO, about the class that is its service. An SLI may stand in another of the files."""
    slos: list[tuple[YamlNode, str]] = []
    slis: dict[str, YamlNode] = {}
    for data, source in files:
        with errors_from(source):
            for document in documents_of(data):
                if (kind := _kind(document)) == "SLO":
                    slos.append((document, source))
                elif kind == "SLI":
                    _check_indicator(document)
                    if slis.setdefault(name := _text(document, "metadata", "name"), document) is not document:
                        raise InputError(f"there are two SLIs named {quoted(name)}; keep one", line=document.line)
    if not slos:
        raise InputError("there is no document of kind SLO", files[0][1] if len(files) == 1 else None)
    imported = Imported([], [])
    for slo, source in slos:
        with errors_from(source, slo.line):
            intent, notes = _intent(slo, slis)
        imported.intents.append(intent)
        imported.notes.extend(f"{intent.name}: {note}" for note in notes)
    conflicts.check(imported.intents)
    return imported


def _kind(document: YamlNode) -> str:
    if (written := _text(document, "apiVersion")).lower() != API_VERSION:
        raise InputError(f"apiVersion is {quoted(written)}; only {API_VERSION} can be imported", line=document.line)
    _check_keys(document, "a document")
    written = _text(document, "kind")
    if not (kind := next((each for each in _KINDS if each.lower() == written.lower()), None)):
        line = (_at(document, "kind") or document).line
        raise InputError(f"unknown kind {quoted(written)}; {suggest(written, _KINDS)}", line=line)
    return kind


def _intent(slo: YamlNode, slis: dict[str, YamlNode]) -> tuple[Intent, list[str]]:
    """The SLO's intent, with notes on what it leaves out."""
    _check_keys(_at(slo, "spec"), "an SLO")
    sli = _indicator_of(slo, slis)
    annotations = _annotations(sli) | _annotations(slo)
    traffic_class = annotations.get("class") or _text(slo, "spec", "service")
    if not traffic_class:
        raise InputError("the SLO has no service; add one, or the annotation setpoint/class")
    if (method := _text(slo, "spec", "budgetingMethod")).lower() not in ("", "occurrences"):
        raise InputError(f"Setpoint counts requests, so it takes Occurrences and not {quoted(method)}")
    listed = _at(slo, "spec", "objectives")
    if listed is None or not isinstance(listed.value, list) or not listed.value:
        raise InputError("the SLO has no list of objectives")
    names = " ".join(_text(each, "metadata", key) for each in (slo, sli) for key in ("name", "displayName"))
    metric, unit = annotations.get("metric", "").lower(), annotations.get("unit", "")
    indicator = _indicator(sli, Stated(metric, unit, names, traffic_class))
    window_s, notes = _window(slo)
    if narrowing := ", ".join(map(str, indicators.narrowing(indicator.filters, traffic_class))):
        if "class" not in annotations:
            cause = f"the query counts only requests with {narrowing[:200]!r}, and an intent covers its whole class"
            raise InputError(f"{cause}; name the class of those requests with the annotation setpoint/class")
        notes.append(f"the intent covers its whole class, with no filter for {narrowing}")
    if _at(slo, "spec", "alertPolicies"):
        notes.append("its alertPolicies are not imported")
    fields = {
        "class": traffic_class,
        "priority": annotations.get("priority"),
        "objectives": [_objective(node, indicator) for node in listed.value],
        "window": window_s,
    }
    stated = {key: value for key, value in fields.items() if value is not None}
    if not (name := _text(slo, "metadata", "name")):
        raise InputError("the SLO has no name; add `metadata: {name: chat}`")
    try:
        return Intent.model_validate({"name": name, **stated}), notes
    except ValidationError as error:
        raise InputError(cause_of(error)) from None


def _indicator_of(slo: YamlNode, slis: dict[str, YamlNode]) -> YamlNode:
    own, name = _at(slo, "spec", "indicator"), _text(slo, "spec", "indicatorRef")
    if own and name:
        raise InputError("the SLO has both an indicator and an indicatorRef; keep one")
    if (sli := own or (slis.get(name) if name else None)) is None:
        raise InputError("the SLO has no indicator, or refers to an SLI that none of the files holds")
    _check_indicator(sli)
    return sli


def _check_indicator(sli: YamlNode) -> None:
    _check_keys(sli, "a document")
    _check_keys(_at(sli, "spec"), "an SLI")
    _check_keys(_at(sli, "spec", "ratioMetric"), "ratioMetric")
    _annotations(sli)


def _indicator(sli: YamlNode, stated: Stated) -> Indicator:
    threshold, ratio = (_at(sli, "spec", key) for key in ("thresholdMetric", "ratioMetric"))
    if threshold and not ratio:
        return indicators.of_threshold(*promql.measure(_query(threshold)), stated)
    if threshold or not ratio:
        raise InputError("the SLO needs one indicator, with either a thresholdMetric or a ratioMetric")
    queries = {key: _query(node) for key in ("good", "bad", "total", "raw") if (node := _at(ratio, key))}
    match list(queries), _text(ratio, "rawType").lower():
        case [("good" | "bad") as side, "total"], _:
            part, total = promql.count(queries[side]), promql.count(queries["total"])
            return indicators.of_ratio(part, total, side == "good", stated)
        case ["raw"], ("success" | "failure") as raw_type:
            part, total, is_inverted = promql.ratio(queries["raw"])
            return indicators.of_ratio(part, total, (raw_type == "success") != is_inverted, stated)
    raise InputError("a ratioMetric needs total with either good or bad, or raw with a rawType of success or failure")


def _query(metric: YamlNode) -> str:
    if not (query := _text(metric, "metricSource", "spec", "query") or _text(metric, "metricSource", "spec", "promql")):
        raise InputError("the indicator has no PromQL query under metricSource.spec.query")
    return query


def _objective(objective: YamlNode, indicator: Indicator) -> Objective:
    with errors_from(line=objective.line):
        _check_keys(objective, "an objective")
        if any(_at(objective, key) for key in ("indicator", "indicatorRef", "compositeWeight")):
            raise InputError("a composite objective cannot be imported; give the SLO one indicator")
        if _at(objective, "timeSliceTarget") or _at(objective, "timeSliceWindow"):
            raise InputError("Setpoint counts requests, so it takes Occurrences and no time slices")
        percent = _percent(objective)
        if indicator.unit_s is not None:
            return Objective.parse(
                f"{indicator.metric} p{percent:f} <= {_limit(objective, indicator.limit) * indicator.unit_s:f}s"
            )
        if _at(objective, "op") or _at(objective, "value"):
            raise InputError("the ratio counts errors, so op and value bound nothing; remove them")
        return Objective.parse(f"error_rate <= {100 - percent:f}%")


def _limit(objective: YamlNode, bucket_edge: str | None) -> Decimal:
    """A latency's upper bound, in the query's unit. An objective on a bucket need not repeat the bucket's edge."""
    op = _text(objective, "op").lower()
    if op not in ("lt", "lte") and (op or bucket_edge is None):
        raise InputError("only an upper bound on a latency can be imported; op must be lt or lte")
    if bucket_edge and not _at(objective, "value"):
        return _number(bucket_edge)
    value = _number(_text(objective, "value"))
    if bucket_edge and value != _number(bucket_edge):
        cause = f'value is {value.normalize():f}, but the query counts the bucket le="{bucket_edge}"'
        raise InputError(f"{cause}; make them equal, or remove value")
    return value


def _number(written: str) -> Decimal:
    if not re.fullmatch(r"[\d.,_ ]+(e[-+]?\d+)?", written, re.I):
        raise InputError(f"value is {quoted(written)}; write a number, in the unit of the query")
    return Decimal(repr(parse_duration(f"{written}s")))


def _percent(objective: YamlNode) -> Decimal:
    given = [(_text(objective, key), scale) for key, scale in (("target", 100), ("targetPercent", 1))]
    try:
        (percent,) = (Decimal(written) * scale for written, scale in given if written)
        if 0 < percent <= 100 and percent == round(percent, 6):
            return percent.normalize()
    except (ValueError, ArithmeticError):
        pass
    raise InputError("an objective needs either a target above 0 and up to 1, or a targetPercent up to 100")


def _window(slo: YamlNode) -> tuple[int | None, list[str]]:
    """The window in seconds, with a note if the intent's window differs from the SLO's."""
    if (given := _at(slo, "spec", "timeWindow")) is None or given.value == []:
        return None, []
    window, *others = given.value if isinstance(given.value, list) else [given]
    _check_keys(window, "timeWindow")
    written = _text(window, "duration")
    if others or not (found := re.fullmatch(r"(\d{1,9}) ?([mhHdDwWMQY])", written)):
        raise InputError("timeWindow needs one duration, such as 1h, 28d or 4w", line=given.line)
    window_s = int(found[1]) * (_WINDOW_UNITS_S.get(found[2]) or _WINDOW_UNITS_S[found[2].lower()])
    if window_s > MAX_WINDOW_S:
        return MAX_WINDOW_S, [f"its timeWindow of {written} is cut to 30d, the longest that an intent can have"]
    if _at(window, "calendar") or _text(window, "isRolling").lower() == "false":
        return window_s, ["its timeWindow follows the calendar, and the intent's window is rolling"]
    return window_s, []


def _annotations(document: YamlNode) -> dict[str, str]:
    """The `setpoint/` annotations, without that prefix. A near miss of one of their names is an error."""
    _check_keys(_at(document, "metadata"), "metadata")
    found = {}
    for section in ("annotations", "labels"):
        listed = _at(document, "metadata", section)
        for written, node in listed.value.items() if listed and isinstance(listed.value, dict) else ():
            key = written.strip().lower()
            if key in _ANNOTATIONS and section == "labels":
                raise InputError(f"{key} is among the labels; move it to annotations", line=node.line)
            if key in _ANNOTATIONS:
                if not _text(node):
                    raise InputError(f"{key} needs one word as its value", line=node.line)
                found[key.removeprefix("setpoint/")] = _text(node)
            elif key.startswith("setpoint") or get_close_matches(key[:80], _ANNOTATIONS, cutoff=0.88):
                raise InputError(f"unknown annotation {quoted(written)}; {suggest(key, _ANNOTATIONS)}", line=node.line)
    return found


def _check_keys(node: YamlNode | None, what: str) -> None:
    if node:
        keys_of(node, _KEYS[what].split(), what)


def _at(node: YamlNode | None, *keys: str) -> YamlNode | None:
    for key in keys:
        children = node.value if node and isinstance(node.value, dict) else {}
        node = next((child for written, child in children.items() if normalized_key(written) == key.lower()), None)
    return node if node and node.value is not None else None


def _text(node: YamlNode, *keys: str) -> str:
    found = _at(node, *keys)
    return plain(found.value).strip() if found and isinstance(found.value, str) else ""
