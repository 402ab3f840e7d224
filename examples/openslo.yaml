# setpoint import -f examples/openslo.yaml
apiVersion: openslo/v1
kind: SLO
metadata:
  name: chat-first-token
  annotations: {setpoint/priority: high}
spec:
  service: chat
  budgetingMethod: Occurrences
  indicator:
    metadata: {name: quick-starts}
    spec:
      ratioMetric:
        counter: true
        good:
          metricSource:
            type: Prometheus
            spec: {query: 'setpoint_ttft_seconds_bucket{class="chat", le="0.8"}'}
        total:
          metricSource:
            type: Prometheus
            spec: {query: 'setpoint_ttft_seconds_count{class="chat"}'}
  objectives:
    - target: 0.95
---
apiVersion: openslo/v1
kind: SLI
metadata: {name: chat-errors}
spec:
  ratioMetric:
    counter: true
    bad:
      metricSource:
        type: Prometheus
        spec: {query: 'setpoint_requests_total{class="chat", outcome=~"failed|shed"}'}
    total:
      metricSource:
        type: Prometheus
        spec: {query: 'setpoint_requests_total{class="chat"}'}
---
apiVersion: openslo/v1
kind: SLO
metadata: {name: chat-availability}
spec:
  service: chat
  budgetingMethod: Occurrences
  indicatorRef: chat-errors
  timeWindow:
    - {duration: 28d, isRolling: true}
  objectives:
    - targetPercent: 99.9
