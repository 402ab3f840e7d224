import json
from pathlib import Path

import pytest

from intent.documents import read_intents
from intent.errors import InputError
from intent.openslo import import_openslo

EXAMPLE = (Path(__file__).parents[2] / "examples/openslo.yaml").read_bytes()
AT_MOST = {"op": "lte", "value": 250, "target": 0.99}


def source(query):
    return {"metricSource": {"type": "Prometheus", "spec": {"query": query}}}


def slo(query, objective=AT_MOST, name="web", annotations=None, **spec):
    """With a threshold if the objective has an op, else with a ratio."""
    ratio = {"ratioMetric": {"good": source(query), "total": source("all")}}
    indicator = {"spec": {"thresholdMetric": source(query)} if "op" in objective else ratio}
    spec = {"service": "chat", "indicator": indicator, "objectives": [objective], **spec}
    metadata = {"name": name, "annotations": annotations or {}}
    return json.dumps({"apiVersion": "openslo/v1", "kind": "SLO", "metadata": metadata, "spec": spec}).encode()


def test_the_example_imports_also_when_its_indicator_is_in_another_file():
    first, indicator, second = EXAMPLE.split(b"---")
    intents, notes = import_openslo([(first + b"---" + second, "a"), (indicator, "b")])
    assert [(each.name, each.traffic_class, each.priority, *map(str, each.objectives)) for each in intents] == [
        ("chat-first-token", "chat", "high", "ttft p95 <= 800ms"),
        ("chat-availability", "chat", "normal", "error_rate <= 0.1%"),
    ]
    assert len(notes) == 1 and "timeWindow" in notes[0]
    with pytest.raises(InputError, match="setpoint import"):
        read_intents(EXAMPLE, "f")


@pytest.mark.parametrize(
    ("document", "objective"),
    [
        (slo("llm.inter_token_latency.ms"), "itl p99 <= 250ms"),
        (slo("latency_milliseconds", name="time-to-first-token"), "ttft p99 <= 250ms"),
        (slo("mine", annotations={"setpoint/metric": "TPOT", "setpoint/unit": "us"}), "tpot p99 <= 250us"),
        (slo('request_duration_seconds_bucket{code="200",le="2.5"}', {"target": 0.999}), "e2e p99.9 <= 2.5s"),
        (slo('http_requests_total{code!~"5.."}', {"targetPercent": 99.95}), "error_rate <= 0.05%"),
        (slo("mine", {"target": 0.9}, annotations={"setpoint/metric": "error_rate"}), "error_rate <= 10%"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_objective_keeps_its_metric_unit_and_share(document, objective):
    assert [str(each) for each in import_openslo([(document, "f")]).intents[0].objectives] == [objective]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (slo("latency_ms"), "setpoint/metric"),
        (slo("ttft_ms + itl_ms"), "setpoint/metric"),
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
        (slo("hits_total", {"target": 0.9}), "neither errors"),
        (slo('fast_total{status="ok"}', {"target": 0.9}, name="chat-latency"), "neither errors"),
        (slo("ttft_ms").replace(b"/v1", b"/v1alpha"), "only openslo/v1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_a_guess_is_refused(document, cause):
    with pytest.raises(InputError, match=rf"^f:1: .*{cause}"):
        import_openslo([(document, "f")])
