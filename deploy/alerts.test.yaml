# `promtool test rules`: each alert is quiet for twenty minutes, and then fires.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'saga_database_up{job="s"}', values: 1x20 0x20 }
    alert_rule_test:
      - { alertname: SagaDatabaseDown, eval_time: 19m }
      - alertname: SagaDatabaseDown
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: s, severity: critical }
            exp_annotations:
              summary: "s cannot write to its database"
              runbook: docs/operations.md#the-database-is-away
  - interval: 1m
    input_series:
      - { series: 'saga_locked_oldest_seconds{job="s",handler="h"}', values: 0x20 60+60x20 }
    alert_rule_test:
      - { alertname: SagaEventsLocked, eval_time: 19m }
      - alertname: SagaEventsLocked
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: s, handler: h, severity: warning }
            exp_annotations:
              summary: "events for h in s wait for a lock"
              runbook: docs/operations.md#events-wait-for-a-lock
  - interval: 1m
    input_series:
      - { series: 'saga_outbox_oldest_seconds{job="s",topic="t"}', values: 0x20 60+60x20 }
    alert_rule_test:
      - { alertname: SagaOutboxStuck, eval_time: 19m }
      - alertname: SagaOutboxStuck
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: s, topic: t, severity: critical }
            exp_annotations:
              summary: "s cannot send its events for t"
              runbook: docs/operations.md#events-do-not-leave-the-outbox
  - interval: 1m
    input_series:
      - { series: 'saga_consumer_lag{job="s",topic="t"}', values: 9000-100x20 7000+100x20 }
    alert_rule_test:
      - { alertname: SagaConsumerBehind, eval_time: 19m }
      - alertname: SagaConsumerBehind
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: s, topic: t, severity: warning }
            exp_annotations:
              summary: "s is behind on t, and not catching up"
              runbook: docs/operations.md#a-service-is-behind
  - interval: 1m
    input_series:
      - { series: 'saga_dead_letters{job="s",handler="h"}', values: 0x20 1x20 }
    alert_rule_test:
      - { alertname: SagaDeadLetters, eval_time: 19m }
      - alertname: SagaDeadLetters
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: s, handler: h, severity: warning }
            exp_annotations:
              summary: "s has dead letters for h"
              runbook: docs/operations.md#there-are-dead-letters
  - interval: 1m
    input_series:
      - { series: 'saga_deliveries_total{job="s",handler="h",outcome="failed"}', values: 0+12x41 }
      - { series: 'saga_deliveries_total{job="s",handler="h",outcome="done"}', values: 0+5x20 100x20 }
    alert_rule_test:
      - { alertname: SagaHandlerFailing, eval_time: 19m }
      - alertname: SagaHandlerFailing
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: s, handler: h, severity: critical }
            exp_annotations:
              summary: "h in s only fails"
              runbook: docs/operations.md#a-handler-only-fails
  - interval: 1m
    input_series:
      - { series: 'saga_failing_compensation_oldest_seconds{job="s",handler="h"}', values: 0x20 0+60x20 }
    alert_rule_test:
      - { alertname: SagaCompensationFailing, eval_time: 19m }
      - alertname: SagaCompensationFailing
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: s, handler: h, severity: critical }
            exp_annotations:
              summary: "h in s cannot undo a step"
              runbook: docs/operations.md#a-compensation-keeps-failing
  - interval: 1m
    input_series:
      - { series: 'saga_overdue{job="s"}', values: 0x20 3x20 }
    alert_rule_test:
      - { alertname: SagaOverdue, eval_time: 19m }
      - alertname: SagaOverdue
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: s, severity: warning }
            exp_annotations:
              summary: "s has sagas that should have ended"
              runbook: docs/operations.md#sagas-do-not-end
