# setpoint serve -f examples/cluster.yaml
apiVersion: setpoint/v1
kind: Cluster
spec:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  costPerHour: 0.10
  workers:
    - {name: p0, role: prefill, device: cpu}
    - {name: d0, role: decode, device: cpu}
  planner:
    mode: auto
