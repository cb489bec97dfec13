# Prometheus alert rules. Name this file under `rule_files`, and set the times to suit your drills.
groups:
  - name: gateway
    rules:
      - alert: GatewayFaultActiveTooLong
        # Three signs of one thing, so that a route raises one alert: faults are being injected,
        # a request is still held, or an experiment is waiting for traffic.
        expr: |
          sum by (job, instance, route) (rate(gateway_faults_injected_total[10m])) > 0
          or sum by (job, instance, route) (gateway_faults_active) > 0
          or sum by (job, instance, route) (gateway_experiments_running) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The route {{ $labels.route }} on {{ $labels.instance }} has had a fault for an hour"
          description: "If it was forgotten, stop its experiment or remove it from the policy. `gateway halt` stops every fault."

      - alert: GatewayReloadFailed
        expr: sum by (job, instance) (increase(gateway_config_reloads_total{result="failure"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused a configuration in the last 15 minutes"
          description: "The last good one keeps serving, with its faults. The log and `gateway check` name the errors."
