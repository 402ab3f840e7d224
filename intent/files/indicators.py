"""What an SLO's queries measure: a latency in some unit, or errors. What they do not show comes from annotations."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from intent.errors import InputError, quoted
from intent.files import metric_names
from intent.files.metric_names import LATENCIES, UNITS, named, says
from intent.files.promql import CountQuery, LabelMatcher, Selector
from intent.units import seconds_in

_STATISTICS = r"quantile|percentile|avg|average|mean|median|min|max|p\d\d+|sum|count|total|bucket|rate\w*"
# Values of a label that tells how a request ended, by whether they mean success.
_OUTCOMES = {
    True: ("200", "2xx", "2XX", "ok", "OK", "success", "succeeded", "completed", "stop"),
    False: ("500", "503", "5xx", "5XX", "error", "failed", "failure", "Internal"),
}
_OUTCOME_LABEL = re.compile(
    r"((https?|g?rpc|request|response|status|finish|finished)[_.]?)*(code|status|outcome|result|reason)(_class)?", re.I
)
# These tell where a service runs, and not which of its requests count.
_PLACES = "job|service|app|application|namespace|cluster|env|environment|deployment|container|model"
_PLACE_LABELS = rf"((k8s|kubernetes|exported|deployment)_)?({_PLACES})(_name)?"


class Stated(NamedTuple):
    """What the SLO states outside its queries."""

    metric: str
    unit: str
    names: str  # of the SLO and its SLI
    service: str


class Indicator(NamedTuple):
    metric: str
    filters: frozenset[LabelMatcher]  # that choose which requests count
    unit_s: Decimal | None = None  # of a latency's limit
    limit: str | None = None  # where the query holds it


def of_threshold(series: Selector, factor: Decimal, stated: Stated) -> Indicator:
    if says(_STATISTICS, " ".join([series.name, *(each.label for each in series.filters)])):
        raise InputError(f"{quoted(series.name)} is a statistic already; state that directly, like ttft p95 <= 800ms")
    return Indicator(_latency(series, stated), series.filters, _unit_s(series, factor, stated))


def of_ratio(part: CountQuery, total: CountQuery, is_good: bool, stated: Stated) -> Indicator:
    """`is_good` tells whether `part` counts the requests that meet the objective, or those that miss it."""
    if len(total.added) != 1 or total.subtracted:
        raise InputError("the total must be one series that counts all requests")
    (every,) = total.added
    if len({series.over for series in (every, *part.added, *part.subtracted)}) > 1:
        raise InputError("the ratio's queries differ in their function or their range; make them alike")
    if part.subtracted and [_as_count(series) for series in part.added] == [_as_count(every)]:
        part, is_good = CountQuery(part.subtracted), not is_good
    if part.subtracted:
        raise InputError("the query subtracts from something other than the total; write the intent yourself")
    if any(each.label == "le" for series in part.added for each in series.filters):
        return _of_bucket(part.added, _as_count(every), is_good, stated)
    for series in part.added:
        _check_errors(series, _as_count(every), is_good, stated)
    return Indicator("error_rate", _as_count(every).filters)


def narrowing(filters: Iterable[LabelMatcher], traffic_class: str) -> list[LabelMatcher]:
    """The filters that select something other than all of the class's requests."""
    return sorted(
        each
        for each in filters
        if each.op not in ("=", "=~")
        or not (each.value.lower() == traffic_class.lower() or re.fullmatch(_PLACE_LABELS, each.label.lower()))
    )


def _of_bucket(buckets: tuple[Selector, ...], every: Selector, is_good: bool, stated: Stated) -> Indicator:
    bucket, *others = buckets
    edge, *more = (each for series in buckets for each in series.filters if each.label == "le")
    if others or more or edge.op != "=" or not re.fullmatch(r"[\d.]+(e[-+]?\d+)?", edge.value):
        raise InputError('a latency needs exactly one bucket with a finite edge, such as le="0.8"')
    if not is_good:
        raise InputError(
            f"the requests within {edge} are the fast ones, but count as bad; subtract them from the total"
        )
    histogram = bucket.name.removesuffix("_bucket")
    is_another_histogram = every.name.endswith("_count") and says("|".join(UNITS.values()), every.name)
    if every.name != f"{histogram}_count" and (
        is_another_histogram or not metric_names.counts_requests(every.name, stated.service)
    ):
        raise InputError(f"the total counts {quoted(every.name)}; use {quoted(histogram + '_count')}")
    _check_same_requests({each for each in bucket.filters - {edge} if not _outcome(each)} ^ _but_successes(every))
    return Indicator(_latency(bucket, stated), every.filters, _unit_s(bucket, Decimal(1), stated), edge.value)


def _check_errors(series: Selector, every: Selector, is_good: bool, stated: Stated) -> None:
    """Raises an InputError unless `series` counts the successes among `every`, or the failures, as `is_good` says."""
    own = series.filters - every.filters
    outcomes = {each for each in own if _OUTCOME_LABEL.fullmatch(each.label)}
    found = {_outcome(each) for each in outcomes}
    if series.name != every.name:
        found |= {good for good, words in metric_names.OUTCOMES.items() if says(words, series.name)} or {None}
    if found == {not is_good}:
        counted, called = ("failures", "good") if is_good else ("successes", "bad")
        raise InputError(f"the query counts {counted}, but the SLI calls them {called}; swap good and bad")
    way_out = "for the errors of requests, set the annotation setpoint/metric to error_rate"
    if stated.metric == "error_rate":
        outcomes = set(own)
    elif stated.metric or found != {is_good}:
        raise InputError(f"the ratio counts neither errors nor one `le` bucket; {way_out}")
    elif not metric_names.counts_requests(every.name, stated.service):
        raise InputError(f"the name {quoted(every.name)} does not say that it counts all requests; {way_out}")
    elif not metric_names.counts_outcome_of(series.name, every.name):
        raise InputError(f"{quoted(series.name)} may count something other than {quoted(every.name)}; {way_out}")
    _check_same_requests((series.filters - outcomes) ^ every.filters)


def _check_same_requests(differing: Iterable[LabelMatcher]) -> None:
    if listed := ", ".join(map(str, sorted(differing))):
        raise InputError(f"only one of the ratio's queries has {quoted(listed)}; they must count the same requests")


def _but_successes(series: Selector) -> set[LabelMatcher]:
    return {each for each in series.filters if not _outcome(each)}


def _as_count(series: Selector) -> Selector:
    """A histogram's last bucket is its count."""
    last = LabelMatcher("le", "=", "+Inf")
    if last not in series.filters:
        return series
    return series._replace(name=f"{series.name.removesuffix('_bucket')}_count", filters=series.filters - {last})


def _outcome(choice: LabelMatcher) -> bool | None:
    """True if it keeps successes and False if it keeps failures. None if it is about neither, or about both."""
    pattern = choice.value if "~" in choice.op else re.escape(choice.value)
    try:
        named = [good for good, values in _OUTCOMES.items() if any(re.fullmatch(pattern, each) for each in values)]
    except re.error:
        return None
    if len(named) != 1 or not _OUTCOME_LABEL.fullmatch(choice.label):
        return None
    return named[0] != choice.op.startswith("!")


def _latency(series: Selector, stated: Stated) -> str:
    if stated.metric:
        return stated.metric
    # The SLO's name may say which latency a plain `latency_seconds` is, but not overrule a `queue_time_seconds`.
    is_plain = says("latency|duration", series.name)
    found = named(LATENCIES, series.name) or (named(LATENCIES, stated.names) if is_plain else [])
    if len(found) != 1:
        raise _missing_annotation("metric", LATENCIES)
    if unknown := metric_names.unknown_in_latency(series.name, stated.service):
        cause = f"{quoted(' '.join(unknown))} in the name {quoted(series.name)} is not understood"
        raise InputError(f"{cause}; if it is a request's plain {found[0]}, set the annotation setpoint/metric to that")
    return found[0]


def _unit_s(series: Selector, factor: Decimal, stated: Stated) -> Decimal:
    """The unit of the query's result, in seconds."""
    shown = [(seconds_in(unit) or Decimal()) / factor for unit in named(UNITS, series.name)]
    if not stated.unit:
        if len(shown) != 1:
            raise _missing_annotation("unit", UNITS)
        return shown[0]
    if (unit_s := seconds_in(stated.unit)) is None:
        raise InputError(f"setpoint/unit is {quoted(stated.unit)}; use one of {', '.join(UNITS)}")
    if shown and unit_s not in shown:
        raise InputError(f"setpoint/unit is {quoted(stated.unit)}, but the query's result has another; remove it")
    return unit_s


def _missing_annotation(annotation: str, choices: Iterable[str]) -> InputError:
    listed = ", ".join(choices)
    return InputError(
        f"the query does not show the {annotation}; set the annotation setpoint/{annotation} to one of {listed}"
    )
