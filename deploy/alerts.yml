groups:
  - name: streamsv
    rules:
      - alert: StreamsvDown
        expr: up{job="streamsv"} == 0
        for: 1m
        annotations: {summary: "It does not answer."}
      - alert: StreamsvStoreAway
        expr: streamsv_store_up == 0
        for: 30s
        annotations: {summary: "Every claim gets an error."}
      - alert: StreamsvBrokerAway
        expr: streamsv_broker_up == 0
        for: 30s
        annotations: {summary: "The broker is away, or refuses the worker's topics. /readyz says which."}
      - alert: StreamsvNoKey
        expr: streamsv_key_up == 0
        for: 30s
        annotations: {summary: "The store's key is missing, so nobody can enrol. Put it back before a restart."}
      - alert: StreamsvDamagedWatchlist
        expr: streamsv_damaged_watchlist_entries > 0
        annotations: {summary: "Calls are not screened against an entry. The log names it."}
      - alert: StreamsvEventsSetAside
        expr: increase(streamsv_set_aside_events_total[1h]) > 0
        annotations: {summary: "The broker would not take an event, most likely for its size."}
      - alert: StreamsvRefusingCalls
        expr: rate(streamsv_ends_total{reason="overloaded"}[5m]) > 0
        for: 1m
        annotations: {summary: "It is full, or its disk is."}
      - alert: StreamsvBusy
        expr: rate(streamsv_tick_seconds_sum[5m]) / rate(streamsv_tick_seconds_count[5m]) > 0.06
        for: 5m
        annotations: {summary: "Ticks take most of their 80 ms. Add workers."}
      - alert: StreamsvManyRejects
        expr: sum(rate(streamsv_decisions_total{decision="reject"}[15m])) / sum(rate(streamsv_decisions_total[15m])) > 0.4
        for: 15m
        annotations: {summary: "An attack, or the agent's side of the calls is being sent."}
