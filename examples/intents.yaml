# setpoint apply -f examples/intents.yaml
apiVersion: setpoint/v1
kind: Intent
metadata: {name: chat}
spec:
  priority: high
  objectives:
    - ttft p95 <= 800ms
    - itl p99 <= 250ms
---
apiVersion: setpoint/v1
kind: Intent
metadata: {name: batch}
spec:
  priority: low
  objectives:
    - request_rate <= 20/s
---
# Shared weights obey the strictest budget. Classes that state none take this one.
apiVersion: setpoint/v1
kind: Intent
metadata: {name: default}
spec:
  objectives:
    - quality_loss <= 2%
---
apiVersion: setpoint/v1
kind: Intent
metadata: {name: agents}
spec:
  text: Agent requests should see a first token within two seconds, nine times in ten.
