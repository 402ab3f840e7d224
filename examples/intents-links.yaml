# For a cluster with a link named kv, such as examples/cluster-links.yaml.
apiVersion: setpoint/v1
kind: Intent
metadata: {name: replication}
spec:
  priority: high
  match: {subnet: 10.20.0.0/24, port: 5432, protocol: tcp}
  objectives:
    - link_share >= 30%
    - link_delay p99 <= 20ms
---
apiVersion: setpoint/v1
kind: Intent
metadata: {name: backup}
spec:
  priority: best-effort
  match: {port: 873, protocol: tcp}
  link: kv
  when: "08:00-20:00"
  timezone: Europe/Berlin
  days: mon-fri
  objectives: [bandwidth <= 20Mbit/s]
