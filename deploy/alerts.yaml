# Prometheus alert rules. They expect one `job` for each service.
groups:
  - name: sagas
    rules:
      - alert: SagaDatabaseDown
        expr: >-
          min by (job) (saga_database_up) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot write to its database"
          runbook: docs/operations.md#the-database-is-away
      - alert: SagaEventsLocked
        expr: >-
          max by (job, handler) (saga_locked_oldest_seconds) > 60
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "events for {{ $labels.handler }} in {{ $labels.job }} wait for a lock"
          runbook: docs/operations.md#events-wait-for-a-lock
      - alert: SagaOutboxStuck
        expr: >-
          max by (job, topic) (saga_outbox_oldest_seconds) > 60
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot send its events for {{ $labels.topic }}"
          runbook: docs/operations.md#events-do-not-leave-the-outbox
      - alert: SagaConsumerBehind
        expr: >-
          sum by (job, topic) (saga_consumer_lag) > 1000
          and sum by (job, topic) (deriv(saga_consumer_lag[5m])) >= 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is behind on {{ $labels.topic }}, and not catching up"
          runbook: docs/operations.md#a-service-is-behind
      - alert: SagaDeadLetters
        expr: >-
          max by (job, handler) (saga_dead_letters) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has dead letters for {{ $labels.handler }}"
          runbook: docs/operations.md#there-are-dead-letters
      - alert: SagaHandlerFailing
        expr: >-
          sum by (job, handler) (increase(saga_deliveries_total{outcome="failed"}[5m])) > 10
          and sum by (job, handler) (increase(saga_deliveries_total{outcome=~"done|rejected"}[5m])) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.handler }} in {{ $labels.job }} only fails"
          runbook: docs/operations.md#a-handler-only-fails
      - alert: SagaCompensationFailing
        expr: >-
          max by (job, handler) (saga_failing_compensation_oldest_seconds) > 300
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.handler }} in {{ $labels.job }} cannot undo a step"
          runbook: docs/operations.md#a-compensation-keeps-failing
      - alert: SagaOverdue
        expr: >-
          max by (job) (saga_overdue) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has sagas that should have ended"
          runbook: docs/operations.md#sagas-do-not-end
