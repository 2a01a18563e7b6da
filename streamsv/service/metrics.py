"""Prometheus's metrics. With several workers on a machine, each of them gives those of all."""

import os

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

CALLS = Counter("streamsv_calls", "Calls taken.", ["source"])
ENDS = Counter("streamsv_ends", "Calls ended or refused.", ["reason"])
DECISIONS = Counter("streamsv_decisions", "Decisions on live calls.", ["decision"])
WATCHLIST_HITS = Counter("streamsv_watchlist_hits", "Live calls that matched the watchlist.")
EXPIRED = Counter("streamsv_expired_requests", "Requests whose call never came to this worker.")
SET_ASIDE = Counter("streamsv_set_aside_events", "Events that the broker would never take.")
TICKS = Histogram(
    "streamsv_tick_seconds", "The time that a tick's work took.", buckets=(0.01, 0.02, 0.04, 0.06, 0.08, 0.16, 0.5, 2)
)
LIVE_CALLS = Gauge("streamsv_live_calls", "Calls in progress.", multiprocess_mode="livesum")
MAX_CALLS = Gauge("streamsv_max_calls", "Calls that would be taken at once.", multiprocess_mode="livesum")
OUTBOX = Gauge("streamsv_outbox_events", "Events that the broker has yet to take.", multiprocess_mode="livesum")
BROKER_UP = Gauge(
    "streamsv_broker_up", "1 while the broker takes events and passes on requests.", multiprocess_mode="livemin"
)
STORE_UP = Gauge("streamsv_store_up", "1 while the store answers.", multiprocess_mode="livemin")
KEY_UP = Gauge("streamsv_key_up", "1 while the store's key is to hand.", multiprocess_mode="livemin")
UNRECORDED = Gauge(
    "streamsv_unrecorded_decisions", "Decisions that the audit trail has yet to take.", multiprocess_mode="livesum"
)
DAMAGED_ENTRIES = Gauge(
    "streamsv_damaged_watchlist_entries", "Watchlist entries that cannot be read.", multiprocess_mode="livemax"
)


def exposition() -> bytes:
    """Return the metrics in Prometheus's text format."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    multiprocess.MultiProcessCollector(registry := CollectorRegistry())
    return generate_latest(registry)
