# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a forgotten fault alerts after an hour, once for its route, and clears when it stops
    interval: 1m
    input_series:
      - { series: 'gateway_faults_injected_total{job="gateway", instance="a", route="api", fault="delay"}', values: 0+5x90 450x30 }
      - { series: 'gateway_faults_injected_total{job="gateway", instance="a", route="api", fault="abort"}', values: 0+1x90 90x30 }
      - { series: 'gateway_faults_active{job="gateway", instance="a", route="api"}', values: 2x90 0x30 }
    alert_rule_test:
      - { eval_time: 55m, alertname: GatewayFaultActiveTooLong, exp_alerts: [] }
      - eval_time: 65m
        alertname: GatewayFaultActiveTooLong
        exp_alerts: &too_long
          - exp_labels: { severity: warning, job: gateway, instance: a, route: api }
            exp_annotations:
              summary: The route api on a has had a fault for an hour
              description: If it was forgotten, stop its experiment or remove it from the policy. `gateway halt` stops every fault.
      - { eval_time: 105m, alertname: GatewayFaultActiveTooLong, exp_alerts: [] }

  - name: a rare abort alerts, though it holds no request
    interval: 5m
    input_series:
      - { series: 'gateway_faults_injected_total{job="gateway", instance="a", route="api", fault="abort"}', values: 0+1x20 }
    alert_rule_test:
      - { eval_time: 70m, alertname: GatewayFaultActiveTooLong, exp_alerts: *too_long }

  - name: a request that hangs alerts, though nothing more is injected
    interval: 1m
    input_series:
      - { series: 'gateway_faults_injected_total{job="gateway", instance="a", route="api", fault="interrupt"}', values: 1x70 }
      - { series: 'gateway_faults_active{job="gateway", instance="a", route="api"}', values: 1x70 }
    alert_rule_test:
      - { eval_time: 65m, alertname: GatewayFaultActiveTooLong, exp_alerts: *too_long }

  - name: an experiment alerts, though its route has no traffic
    interval: 1m
    input_series:
      - { series: 'gateway_experiments_running{job="gateway", instance="a", route="api"}', values: 1x70 }
    alert_rule_test:
      - { eval_time: 65m, alertname: GatewayFaultActiveTooLong, exp_alerts: *too_long }

  - name: a drill of half an hour does not alert
    interval: 1m
    input_series:
      - { series: 'gateway_faults_injected_total{job="gateway", instance="a", route="api", fault="delay"}', values: 0+5x30 150x60 }
      - { series: 'gateway_faults_active{job="gateway", instance="a", route="api"}', values: 2x30 0x60 }
      - { series: 'gateway_experiments_running{job="gateway", instance="a", route="api"}', values: 1x30 0x60 }
    alert_rule_test:
      - { eval_time: 65m, alertname: GatewayFaultActiveTooLong, exp_alerts: [] }

  - name: a failed reload alerts at once and for 15 minutes, and a good one does not
    interval: 1m
    input_series:
      - { series: 'gateway_config_reloads_total{job="gateway", instance="a", result="failure"}', values: 0x9 1x30 }
      - { series: 'gateway_config_reloads_total{job="gateway", instance="b", result="failure"}', values: 0x40 }
      - { series: 'gateway_config_reloads_total{job="gateway", instance="b", result="success"}', values: 0+1x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: GatewayReloadFailed, exp_alerts: [] }
      - eval_time: 10m
        alertname: GatewayReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning, job: gateway, instance: a }
            exp_annotations:
              summary: a refused a configuration in the last 15 minutes
              description: The last good one keeps serving, with its faults. The log and `gateway check` name the errors.
      - { eval_time: 26m, alertname: GatewayReloadFailed, exp_alerts: [] }
