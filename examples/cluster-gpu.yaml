# One GPU with 16 GB or more, Ampere or later: setpoint serve -f examples/cluster-gpu.yaml
apiVersion: setpoint/v1
kind: Cluster
spec:
  model: Qwen/Qwen3-4B-Instruct-2507
  costPerHour: 2.50
  workers:
    - {name: gpu0, device: cuda}
