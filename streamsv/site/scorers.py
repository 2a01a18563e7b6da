"""What callers are judged against, kept in step with the store: the cohort, earlier models and the watchlist."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from streamsv.errors import InputError
from streamsv.store.database import StoreError
from streamsv.store.store import Store
from streamsv.store.vault import Changes
from streamsv.store.watchlist import Entry
from streamsv.verify.model import Model, Utterance
from streamsv.verify.policy import Policy
from streamsv.verify.score_norm import SITE_VOICES
from streamsv.verify.scorer import Scorer
from streamsv.verify.voiceprint import Voiceprint
from streamsv.verify.watchlist import Watchlist

log = logging.getLogger(__name__)

_EARLIER_MODELS = 4
_COHORT_SECONDS = 2  # New enrolments join the cohort at most so often. An erasure leaves it at once.


class ScorerCache:
    """A site's scorers and watchlists. They are replaced and never changed, so any thread may read them."""

    scorer: Scorer
    watchlists: Sequence[Watchlist] = ()
    n_damaged_entries = 0
    """Watchlist entries that cannot be read, and are left out."""

    def __init__(self, store: Store, model: Model, policy: Policy, false_alarm_rate: float) -> None:
        self._store = store
        self._model = model
        self._policy = policy
        self._false_alarm_rate = false_alarm_rate
        self._stored_model = lru_cache(_EARLIER_MODELS)(self._read_model)
        self._cohort: dict[tuple[str, str], Voiceprint] = {}
        """The site's latest voiceprints, by name and revision."""
        self._listed: dict[Entry, tuple[Model, Utterance]] = {}
        self._lock = threading.Lock()
        self._cohort_due = 0.0
        self._changes = Changes(-1, -1, -1)
        self.refresh(store.vault.changes())

    def scorer_for(self, voiceprint: Voiceprint, model_id: str) -> Scorer:
        """Return today's scorer, or one with the store's copy of the model that made an older voiceprint."""
        if voiceprint.extractor == self._model.extractor:
            return self.scorer
        return self._earlier_scorer(self._stored_model(model_id))

    def refresh(self, now: Changes) -> None:
        """Take in what has changed in the store, by its latest counts."""
        with self._lock:
            known = self._changes
            if now.erasures == known.erasures and time.monotonic() < self._cohort_due:
                now = now._replace(enrolments=known.enrolments)
            if (now.enrolments, now.erasures) != (known.enrolments, known.erasures):
                self._read_cohort()
            if now.watchlist != known.watchlist:
                self._read_watchlist()
            if now != known:
                self._make_watchlists()
            self._changes = now

    def _read_model(self, model_id: str) -> Model:
        return Model(self._store.model(model_id))

    def _read_cohort(self) -> None:
        wanted = self._store.speakers.latest(SITE_VOICES).items()
        fetched = self._store.speakers.voiceprints(
            [name for name, revision in wanted if (name, revision) not in self._cohort]
        )
        cohort = {}
        for name, revision in wanted:
            if voiceprint := self._cohort.get((name, revision)) or fetched.get(name):
                cohort[name, revision] = voiceprint
        self._cohort = cohort

        site = {name: voiceprint for (name, _), voiceprint in cohort.items()}
        earlier_policy = replace(self._policy, phi=None)
        self._earlier_scorer = lru_cache(_EARLIER_MODELS)(lambda model: Scorer(model, earlier_policy, site))
        self.scorer = Scorer(self._model, self._policy, site)
        self._cohort_due = time.monotonic() + _COHORT_SECONDS

    def _read_watchlist(self) -> None:
        """Embed the entries that are new. One that is damaged is reported and left out."""
        entries = self._store.watchlist.entries()
        listed = {entry: self._listed[entry] for entry in entries if entry in self._listed}
        new = [entry for entry in entries if entry not in listed]
        readers = {model_id: self._reader_of(model_id) for model_id in {entry.model for entry in new}}
        for entry, pooled in self._store.watchlist.voices([entry.id for entry in new]):
            model = readers.get(entry.model)
            if model and len(pooled) == len(model.encoder.out) and np.isfinite(pooled).all() and pooled[0] > 0:
                listed[entry] = model, model.utterance(pooled.copy())
        self._listed = listed

        unread = {entry for entry in new if entry not in listed}
        damaged = unread.intersection(self._store.watchlist.entries()) if unread else ()  # Others were just removed.
        for entry in damaged:
            log.error("the watchlist's entry %r is damaged, and is left out; remove it and add it again", entry.id)
        self.n_damaged_entries = len(damaged)

    def _reader_of(self, model_id: str) -> Model | None:
        """Return a model with the voice network that made an entry, or None if the store's copy is damaged."""
        if model_id == self._model.id:
            return self._model
        try:
            model = self._stored_model(model_id)
        except StoreError:
            raise
        except InputError:
            return None
        is_todays = model.bundle.fingerprint("encoder") == self._model.bundle.fingerprint("encoder")
        return self._model if is_todays else model

    def _make_watchlists(self) -> None:
        by_model: dict[Model, dict[str, Utterance]] = defaultdict(dict)
        for entry, (model, utterance) in self._listed.items():
            by_model[model][entry.id] = utterance
        self.watchlists = [
            Watchlist(
                backend=(self.scorer if model is self._model else self._earlier_scorer(model)).backend,
                names=list(entries),
                embeddings=np.array([utterance.embedding for utterance in entries.values()]),
                lines=np.array([utterance.line for utterance in entries.values()]),
                rate_each=self._false_alarm_rate / len(self._listed),
            )
            for model, entries in by_model.items()
        ]
