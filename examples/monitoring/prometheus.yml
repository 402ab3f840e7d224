global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: setpoint-control
    static_configs:
      - targets: ["127.0.0.1:8700"]
  - job_name: setpoint-gateway
    static_configs:
      - targets: ["127.0.0.1:8000"]
