groups:
  - name: setpoint
    rules:
      # Five minutes give the planner time for a few attempts of its own.
      - alert: SetpointIntentViolated
        expr: setpoint_intent_state{state="violated"} == 1 unless on (intent) setpoint_intent_recovering == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Intent {{ $labels.intent }} is violated; see `setpoint status` and `setpoint explain`."
      - alert: SetpointIntentInfeasible
        expr: setpoint_intent_state{state="infeasible"} == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Intent {{ $labels.intent }} is out of reach; `setpoint status` says what is achievable."
      # At 14.4, an hour spends 2% of a budget of 30 days; at 6, six hours spend 5%. The shorter span ends the alert soon
      # after the misses have stopped.
      - alert: SetpointErrorBudgetBurnsFast
        expr: >-
          setpoint_objective_burn_rate{over="1h"} > 14.4
          and ignoring (over) setpoint_objective_burn_rate{over="5m"} > 14.4
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Intent {{ $labels.intent }} misses its {{ $labels.metric }} far too often; see `setpoint report --since 1h`."
      - alert: SetpointErrorBudgetBurns
        expr: >-
          setpoint_objective_burn_rate{over="6h"} > 6
          and ignoring (over) setpoint_objective_burn_rate{over="30m"} > 6
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "Intent {{ $labels.intent }} has missed its {{ $labels.metric }} too often for hours; see `setpoint report`."
      - alert: SetpointErrorBudgetLow
        expr: avg_over_time(setpoint_objective_error_budget_ratio[30m]) < 0.25
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Intent {{ $labels.intent }} uses most of the misses that its {{ $labels.metric }} allows."
      - alert: SetpointGatewayDown
        expr: up{job="setpoint-gateway"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The gateway does not answer, so nothing is served."
      - alert: SetpointControlPlaneDown
        expr: up{job="setpoint-control"} == 0 or setpoint_control_loop_healthy == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No intent is being judged. Serving goes on with the last confirmed configuration."
      - alert: SetpointWorkerDown
        expr: setpoint_worker_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Worker {{ $labels.worker }} does not report; see its log in the state folder."
      - alert: SetpointLinkNotShaped
        expr: setpoint_link_up == 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "The policy of link {{ $labels.link }} may not be in force; see `setpoint links`."
      - alert: SetpointPlanAwaitsApproval
        expr: setpoint_latest_plan{outcome="pending"}
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "Plan {{ $value }} waits for `setpoint approve`."
      - alert: SetpointPlannerHolding
        expr: setpoint_planner_mode{mode="holding"} == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "The planner has held still since a rollback; `setpoint resume` lets it act."
      - alert: SetpointUnclaimedClass
        expr: setpoint_unclaimed_classes > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "Requests name a class that has no intent; `setpoint status` lists it."
