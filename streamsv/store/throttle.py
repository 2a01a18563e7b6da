"""The limit on tries against one speaker, with no I/O. Times are seconds since 1970."""

from dataclasses import dataclass, field

from streamsv.verify.outcomes import Decision, Reason, Verdict

MAX_FAILURES = 5
THROTTLE_SECONDS = 600
_SKEW_SECONDS = 60  # Between the clocks of two workers.


def seconds_throttled(until: float, now: float) -> float:
    """Say how much of a throttle is left. One that would end later than any can was set by a wrong clock."""
    return until - now if 0 < until - now <= THROTTLE_SECONDS + _SKEW_SECONDS else 0


def throttle_refusal(until: float, now: float) -> Verdict | None:
    """Return the answer to a claim on a speaker who is throttled until then, if that time has yet to come."""
    if not (seconds := seconds_throttled(until, now)):
        return None
    detail = f"{MAX_FAILURES} claims on this speaker failed in a row; try again in {seconds:.0f} s"
    return Verdict(Decision.INCONCLUSIVE, Reason.THROTTLED, detail)


def _is_recent(time: float, now: float) -> bool:
    return -_SKEW_SECONDS <= now - time < THROTTLE_SECONDS


@dataclass
class Throttle:
    """One speaker's tries. MAX_FAILURES in a row within THROTTLE_SECONDS shut out all claims for as long."""

    failures: list[float]
    until: float
    open_claims: dict[str, float] = field(default_factory=dict)
    """When each undecided claim began, by its id."""

    def open(self, claim: str, now: float, max_open: int) -> Verdict | None:
        """Count a new claim as a try in progress, or return its refusal.

        A try counts only for as long as a failure would, so that a worker which dies leaves nobody locked out.
        """
        if refusal := throttle_refusal(self.until, now):
            return refusal
        self.open_claims = {other: time for other, time in self.open_claims.items() if _is_recent(time, now)}
        n_open = len(self.open_claims)
        n_failed = sum(_is_recent(time, now) for time in self.failures)
        if n_open >= max_open or n_open + n_failed >= max(max_open, MAX_FAILURES):
            detail = f"this speaker has {n_open} claims open and {n_failed} failed; try again when one is decided"
            return Verdict(Decision.INCONCLUSIVE, Reason.THROTTLED, detail)
        self.open_claims[claim] = now
        return None

    def fail(self, time: float, now: float) -> None:
        """Count a try that failed at `time`."""
        self.failures = [failure for failure in (*self.failures, time) if _is_recent(failure, now)]
        if len(self.failures) >= MAX_FAILURES:
            self.failures = []
            self.until = now + THROTTLE_SECONDS

    def accept(self, now: float) -> Verdict | None:
        """Reset the count for a voice that has matched, or return the refusal that must replace its `accept`."""
        if refusal := throttle_refusal(self.until, now):
            return refusal
        self.failures = []
        return None
