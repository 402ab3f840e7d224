import json
from pathlib import Path

import pytest

from intent.errors import InputError
from intent.files.documents import read_intents
from intent.files.openslo import import_openslo

EXAMPLE = (Path(__file__).parents[3] / "examples/openslo.yaml").read_bytes()
AT_MOST = {"op": "lte", "value": 250, "target": 0.99}
FAST, ALL = 'sum(rate(ttft_seconds_bucket{le="0.8"}[5m]))', "sum(rate(ttft_seconds_count[5m]))"
REQUESTS, FAILED = "http_requests_total", 'http_requests_total{code=~"5.."}'


def source(query):
    return {"metricSource": {"type": "Prometheus", "spec": {"query": query}}}


def slo(query, objective=AT_MOST, name="web", annotations=None, **spec):
    """With a threshold for one query, and with a ratio for a mapping of them."""
    if isinstance(query, dict):
        measured = {"ratioMetric": {key: each if key == "rawType" else source(each) for key, each in query.items()}}
        objective = {"target": 0.99} if objective is AT_MOST else objective
    else:
        measured = {"thresholdMetric": source(query)}
    spec = {"service": "chat", "indicator": {"spec": measured}, "objectives": [objective], **spec}
    metadata = {"name": name, "annotations": annotations or {}}
    return json.dumps({"apiVersion": "openslo/v1", "kind": "SLO", "metadata": metadata, "spec": spec}).encode()


def imported(document):
    (intent,), notes = import_openslo([(document, "f")])
    return intent, notes


def test_the_example_imports_also_when_its_indicator_is_in_another_file():
    first, indicator, second = EXAMPLE.split(b"---")
    intents, notes = import_openslo([(first + b"---" + second, "a"), (indicator, "b")])
    assert [(each.name, each.traffic_class, each.priority, *map(str, each.objectives)) for each in intents] == [
        ("chat-first-token", "chat", "high", "ttft p95 <= 800ms"),
        ("chat-availability", "chat", "normal", "error_rate <= 0.1%"),
    ]
    assert ([each.window_s for each in intents], notes) == ([60, 28 * 86400], [])
    with pytest.raises(InputError, match="setpoint import"):
        read_intents(EXAMPLE, "f")


@pytest.mark.parametrize(
    ("document", "objective"),
    [
        (slo("llm.inter_token_latency.ms"), "itl p99 <= 250ms"),
        (slo("latency_milliseconds", name="time-to-first-token"), "ttft p99 <= 250ms"),
        (slo("mine", annotations={"setpoint/metric": "TPOT", "setpoint/unit": "us"}), "tpot p99 <= 250us"),
        (slo("1000 * chat_ttft_seconds", AT_MOST | {"value": 800}), "ttft p99 <= 800ms"),
        (slo("(chat_ttft_seconds * 1e3)", annotations={"setpoint/unit": "ms"}), "ttft p99 <= 250ms"),
        (slo("ttft_ms / 1000", AT_MOST | {"value": 0.8}), "ttft p99 <= 800ms"),
        (slo('vllm:e2e_request_latency_seconds{job="ttft-ms", class="chat"}'), "e2e p99 <= 250s"),
        (slo("acme_chat_ttft_seconds"), "ttft p99 <= 250s"),
        (slo("gen_ai_server_time_to_first_token_seconds"), "ttft p99 <= 250s"),
        (slo("vllm:request_time_per_output_token_seconds"), "tpot p99 <= 250s"),
        (slo("ttft_ms_eu_west", annotations={"setpoint/metric": "ttft"}), "ttft p99 <= 250ms"),
        (slo({"good": FAST, "total": ALL}), "ttft p99 <= 800ms"),
        (slo({"good": FAST, "total": ALL}, AT_MOST | {"value": "0.80"}), "ttft p99 <= 800ms"),
        (slo({"bad": "acme_request_errors_total", "total": "acme_requests_total"}), "error_rate <= 1%"),
        (
            slo({"good": "vllm:request_success_total", "total": "vllm:e2e_request_latency_seconds_count"}),
            "error_rate <= 1%",
        ),
        (
            slo({"bad": 'grpc_server_handled_total{grpc_code!="OK"}', "total": "grpc_server_handled_total"}),
            "error_rate <= 1%",
        ),
        (slo({"good": FAST, "total": FAST.replace("0.8", "+Inf")}), "ttft p99 <= 800ms"),
        (slo({"bad": f"{ALL} - {FAST}", "total": ALL}), "ttft p99 <= 800ms"),
        (slo({"bad": f"{FAST.replace('0.8', '+Inf')} - {FAST}", "total": ALL}), "ttft p99 <= 800ms"),
        (slo({"raw": f"{FAST} / {ALL}", "rawType": "success"}), "ttft p99 <= 800ms"),
        (slo({"raw": f"1 - ({FAST} / {ALL})".replace("5m", "{{.window}}"), "rawType": "failure"}), "ttft p99 <= 800ms"),
        (slo({"good": 'e2e_seconds_bucket{code="200",le="2.5"}', "total": REQUESTS}), "e2e p99 <= 2.5s"),
        (slo({"good": FAILED.replace("=~", "!~"), "total": REQUESTS}, {"targetPercent": 99.95}), "error_rate <= 0.05%"),
        (slo({"bad": f"sum({FAILED}) or vector(0)", "total": REQUESTS}), "error_rate <= 1%"),
        (slo({"good": f"{REQUESTS} - errors_total", "total": REQUESTS}), "error_rate <= 1%"),
        (slo({"good": "mine", "total": "all"}, annotations={"setpoint/metric": "error_rate"}), "error_rate <= 1%"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_objective_keeps_its_metric_unit_and_share(document, objective):
    assert [str(each) for each in import_openslo([(document, "f")]).intents[0].objectives] == [objective]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (slo("latency_ms"), "setpoint/metric"),
        (slo("queue_time_ms", name="ttft"), "setpoint/metric"),
        (slo("queue_latency_ms", name="ttft"), '"queue" in the name'),
        (slo("ttft_seconds_per_1k_tokens"), '"per 1k tokens" in the name'),
        (slo("normalized_ttft_seconds"), '"normalized" in the name'),
        (slo("acme_cached_ttft_seconds"), '"cached" in the name'),
        (slo("ttft_stddev_seconds"), '"stddev" in the name'),
        (slo({"good": 'ttft_ms_per_token_bucket{le="1"}', "total": "ttft_ms_per_token_count"}), '"per token" in the'),
        (slo({"good": FAST, "total": ALL}, AT_MOST | {"value": 0.5}), 'value is 0.5, but .* le="0.8"'),
        (slo({"good": FAST, "total": ALL}, AT_MOST | {"value": 800}), 'value is 800, but .* le="0.8"'),
        (slo({"good": FAST, "total": ALL}, {"op": "gt", "target": 0.9}), "upper bound"),
        (slo({"good": FAST, "total": ALL.replace("ttft_seconds_count", "db_requests_total")}), "the total counts"),
        (slo({"bad": FAILED, "total": REQUESTS}, AT_MOST | {"value": 1}), "op and value bound nothing"),
        (slo({"good": FAST, "total": ALL.replace("ttft_seconds", "itl_ms")}), "the total counts"),
        (slo({"bad": "errors_total", "total": "itl_seconds_count"}), "counts all requests"),
        (slo({"bad": FAILED.replace("{", '{job="other",'), "total": REQUESTS}), "the same requests"),
        (slo({"bad": "disk_errors_total", "total": REQUESTS}), "may count something other"),
        (slo({"good": "backups_completed_total", "total": REQUESTS}), "may count something other"),
        (slo({"bad": 'logins_total{result="failed"}', "total": "logins_total"}), "counts all requests"),
        (slo({"bad": "errors_total", "total": "gc_duration_per_heap_count"}), "counts all requests"),
        (slo({"bad": 'http_requests_total{cache_status="error"}', "total": REQUESTS}), "neither errors"),
        (slo("ttft_ms + itl_ms"), "not understood"),
        (slo("ttft_ms - 50"), "not understood"),
        (slo("1 / ttft_ms"), "not understood"),
        (slo("ttft_ms offset 1d"), "not understood"),
        (slo("SELECT ttft_ms FROM requests"), "not PromQL"),
        (slo("-" * 990 + "ttft_ms"), "too many operators"),
        (slo("max_over_time(ttft_ms[5m])"), "statistic already"),
        (slo('ttft_ms{quantile="0.9"}'), "statistic already"),
        (slo("ttft_seconds_sum"), "statistic already"),
        (slo("1000 * ttft_seconds", annotations={"setpoint/unit": "s"}), "result has another"),
        (slo('ttft_ms{tier="gold"}'), "only requests with .*gold.* setpoint/class"),
        (slo('ttft_ms{class="batch"}'), "only requests with"),
        (slo('ttft_ms{service_tier="priority"}'), "only requests with"),
        (slo('ttft_ms{service!="chat"}'), "only requests with"),
        (slo({"bad": FAST, "total": ALL}), "the fast ones"),
        (slo({"raw": f"{FAST} / {ALL}", "rawType": "failure"}), "the fast ones"),
        (slo({"raw": f"{FAST} / {ALL}"}), "rawType"),
        (slo({"good": f"2 * {FAST}", "total": ALL}), "not understood"),
        (slo({"good": FAST, "total": ALL.replace("5m", "1h")}), "their range"),
        (slo({"good": FAST, "total": ALL.replace("count", "sum")}), "the total counts"),
        (slo({"good": FAST.replace("le=", 'job="a",le='), "total": ALL}), "the same requests"),
        (slo({"good": FAST.replace("le=", "le!="), "total": ALL}), "exactly one bucket"),
        (slo({"good": FAST.replace("sum", "sum by (tenant)"), "total": ALL}), "not understood"),
        (slo({"good": FAILED, "total": REQUESTS}), "counts failures"),
        (slo({"bad": FAILED.replace("5..", "429"), "total": REQUESTS}), "neither errors"),
        (slo("ttft_ms").replace(b'"SLO"', b'"SL0"'), 'did you mean "SLO"'),
        (slo("ttft_ms", annotations={"setpoint/prority": "high"}), 'did you mean "setpoint/priority"'),
        (slo("ttft_ms", annotations={"setpont/class": "web"}), 'did you mean "setpoint/class"'),
        (slo("ttft_ms").replace(b"annotations", b"anotations"), 'did you mean "annotations"'),
        (slo("ttft_ms", timeWindows=[{"duration": "1h"}]), 'did you mean "timeWindow"'),
        (slo("ttft_ms", timeWindow=[{"duration": "a while"}]), "one duration"),
        (slo("ttft_ms", AT_MOST | {"value": "250m"}), "write a number"),
        (slo("ttft"), "setpoint/unit"),
        (slo("histogram_quantile(0.9, ttft_seconds_bucket)"), "statistic already"),
        (slo("ttft_ms", AT_MOST | {"op": "gte"}), "upper bound"),
        (slo("ttft_ms", AT_MOST | {"value": "1,500"}), "ambiguous"),
        (slo("ttft_ms", AT_MOST | {"target": 99}), "needs either a target"),
        (slo("ttft_ms", AT_MOST | {"target": "NaN"}), "needs either a target"),
        (slo("ttft_ms", AT_MOST | {"targetPercent": 90}), "needs either a target"),
        (slo("ttft_ms", budgetingMethod="Timeslices"), "Occurrences"),
        (slo("ttft_ms", service=""), "no service"),
        (slo("ttft_ms", indicator=None, indicatorRef="lost"), "none of the files"),
        (slo({"good": "hits_total", "total": REQUESTS}), "neither errors"),
        (slo({"good": 'fast_total{status="ok"}', "total": REQUESTS}), "neither errors"),
        (slo("ttft_ms").replace(b"/v1", b"/v1alpha"), "only openslo/v1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_a_guess_is_refused(document, cause):
    with pytest.raises(InputError, match=rf"^f:1: .*{cause}"):
        import_openslo([(document, "f")])


@pytest.mark.parametrize(
    ("window", "days", "note"),
    [
        ({"duration": "1440m", "isRolling": True}, 1, None),
        ({"duration": "4w"}, 28, None),
        ({"duration": "1M", "isRolling": False}, 30, "calendar"),
        ({"duration": "90d"}, 30, "cut to 30d"),
    ],
)
def test_a_time_window_becomes_the_intents_window(window, days, note):
    intent, notes = imported(slo("ttft_ms", timeWindow=[window]))
    assert intent.window_s == days * 86400
    assert [note in each for each in notes] == [True] * bool(note)


def test_a_filter_on_the_requests_is_imported_once_their_class_is_named():
    intent, (note,) = imported(slo('ttft_ms{tier="gold"}', annotations={"setpoint/class": "gold-chat", "team": "a"}))
    assert intent.traffic_class == "gold-chat" and 'tier="gold"' in note


def test_a_misspelt_kind_is_an_error_beside_a_good_slo_too():
    with pytest.raises(InputError, match=r'^b:1: unknown kind "SL0"'):
        import_openslo([(slo("ttft_ms"), "a"), (slo("itl_ms", name="other").replace(b'"SLO"', b'"SL0"'), "b")])
