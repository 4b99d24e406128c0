groups:
  - name: tensord
    rules:
      - alert: TensordDown
        expr: up{job="tensord"} == 0
        for: 1m
      - alert: TensordRefusesRequests
        expr: sum by (instance) (rate(tensord_requests_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 5m
      - alert: TensordMemoryNearlyFull
        expr: tensord_memory_used_bytes / tensord_memory_limit_bytes > 0.9
        for: 5m
      - alert: TensordStateDamaged
        expr: tensord_damaged_state_files > 0
