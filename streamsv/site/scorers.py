"""What callers are judged against, kept in step with the store: the cohort, earlier models and the watchlist."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from streamsv.store.store import Store
from streamsv.store.vault import Changes
from streamsv.store.watchlist import Entry
from streamsv.verify.model import Model
from streamsv.verify.score_norm import SITE_VOICES
from streamsv.verify.scorer import Policy, Scorer
from streamsv.verify.voiceprint import Voiceprint
from streamsv.verify.watchlist import Watchlist

_EARLIER_MODELS = 4
_COHORT_SECONDS = 2  # new enrolments join the cohort at most so often; an erasure leaves it at once


class Standards:
    """`scorer` and `watchlists` are replaced and never changed, so any thread may read them."""

    scorer: Scorer
    watchlists: Sequence[Watchlist] = ()

    def __init__(self, store: Store, model: Model, policy: Policy, false_alarm_rate: float) -> None:
        self._store, self._model, self._policy, self._false_alarm_rate = store, model, policy, false_alarm_rate
        self._stored_model = lru_cache(_EARLIER_MODELS)(lambda id: Model(store.model(id)))
        self._voices: dict[tuple[str, str], Voiceprint] = {}  # by name and revision
        self._watched: dict[Entry, tuple[Model, np.ndarray, np.ndarray]] = {}  # With its embedding and line vector.
        self._lock, self._cohort_due = threading.Lock(), 0.0
        self.changes = Changes(-1, -1, -1)
        """As far as they have been taken in."""
        self.refresh()

    def scorer_for(self, extractor: str, model_id: str) -> Scorer:
        """A voiceprint that today's model cannot read is scored by the store's copy of the model that made it."""
        return self.scorer if extractor == self._model.extractor else self._earlier_scorer(self._stored_model(model_id))

    def refresh(self) -> None:
        with self._lock:
            now, known = self._store.vault.changes(), self.changes
            if now.erasures == known.erasures and time.monotonic() < self._cohort_due:
                now = now._replace(enrolments=known.enrolments)
            if now[:2] != known[:2]:
                self._read_cohort()
            if now.watchlist != known.watchlist:
                self._read_watchlist()
            if now != known:
                self._make_watchlists()
            self.changes = now

    def _read_cohort(self) -> None:
        wanted = self._store.speakers.latest(SITE_VOICES)
        fetched = self._store.speakers.voiceprints([key[0] for key in wanted.items() if key not in self._voices])
        self._voices = {key: v for key in wanted.items() if (v := self._voices.get(key) or fetched.get(key[0]))}
        site, earlier = {name: voice for (name, _), voice in self._voices.items()}, replace(self._policy, phi=None)
        self._earlier_scorer = lru_cache(_EARLIER_MODELS)(lambda model: Scorer(model, earlier, site))
        self.scorer, self._cohort_due = Scorer(self._model, self._policy, site), time.monotonic() + _COHORT_SECONDS

    def _read_watchlist(self) -> None:
        entries = self._store.watchlist.entries()
        watched = {entry: self._watched[entry] for entry in entries if entry in self._watched}
        readers = {id: self._reader_of(id) for id in {entry.model for entry in entries if entry not in watched}}
        for entry, pooled in self._store.watchlist.voices([entry.id for entry in entries if entry not in watched]):
            model = readers.get(entry.model) or self._reader_of(entry.model)
            rows = pooled[None].copy()
            watched[entry] = model, model.embed(rows)[0], model.line_vectors(rows)[0]
        self._watched = watched

    def _reader_of(self, model_id: str) -> Model:
        """An entry needs only the voice network."""
        model = self._model if model_id == self._model.id else self._stored_model(model_id)
        return (
            self._model if model.bundle.fingerprint("encoder") == self._model.bundle.fingerprint("encoder") else model
        )

    def _make_watchlists(self) -> None:
        groups: dict[Model, dict[str, tuple[np.ndarray, np.ndarray]]] = defaultdict(dict)
        for entry, (model, voice, line) in self._watched.items():
            groups[model][entry.id] = voice, line
        self.watchlists = [
            Watchlist(
                self.scorer if model is self._model else self._earlier_scorer(model),
                list(entries),
                np.array([voice for voice, _ in entries.values()]),
                np.array([line for _, line in entries.values()]),
                self._false_alarm_rate / len(self._watched),
            )
            for model, entries in groups.items()
        ]
