# promtool test rules ops/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: outbox_oldest_pending_age_seconds{job="shop", instance="a", subscriber="email"}
        values: 0+60x20
      - series: outbox_oldest_pending_age_seconds{job="shop", instance="b", subscriber="email"}
        values: 0+60x20
      - series: outbox_unrouted{job="shop", instance="a"}
        values: 0 0 0 stale
    alert_rule_test:
      - { eval_time: 5m, alertname: OutboxLagging }
      - eval_time: 9m
        alertname: OutboxLagging
        exp_alerts:
          - exp_labels: { job: shop, subscriber: email, severity: critical }
            exp_annotations: { summary: email has owed a message for over five minutes }
      - { eval_time: 2m, alertname: OutboxSilent }
      - eval_time: 6m
        alertname: OutboxSilent
        exp_alerts:
          - exp_labels: { job: shop, severity: critical }
            exp_annotations: { summary: No relay reports any more }
