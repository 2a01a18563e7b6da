"""From recordings of digits to a model's `digits` part, and its fusion with the voice network."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsv.audio import RATE
from streamsv.audio.stream import to_int16
from streamsv.engine.engine import Engine
from streamsv.engine.offline import listen
from streamsv.errors import InputError
from streamsv.evaluation.lists import Entry
from streamsv.features.cave import FrontEnd, speech_mean, with_deltas
from streamsv.models.bundle import Bundle
from streamsv.progress import track
from streamsv.training.augment import ChannelSimulator
from streamsv.training.corpus import read_recordings, shuffled
from streamsv.training.signals import at_speed
from streamsv.training.sites import MIN_SPEAKERS, Sites, to_keep_aside
from streamsv.training.thresholds import fit_thresholds, fit_weights
from streamsv.training.words import Utterance, refined, train_words
from streamsv.verify.calibration import Fusion, terms
from streamsv.verify.digit_test import MIN_SECONDS
from streamsv.verify.digits.models import Digits
from streamsv.verify.digits.text import DIGITS, digits_of, words_of
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.score_norm import unit
from streamsv.verify.statistics import CallStatistics

_SPEEDS = (1, 0.9, 1.1, 0.82, 1.2)
_SHORTEST = 4  # digits in a string; shorter recordings of one speaker are joined
_FEWEST_SAYINGS = 5  # of each digit
_MOST_COPIES = 5  # of a string, with the one as recorded
_TRAINING_SECONDS = 7000  # with the simulated copies; more adds little to so few states
_NUISANCE_RANK = 24
_NUISANCE_CALLS = 800
_NUISANCE_STRINGS = 40
_CALLS = 12  # for each speaker kept aside
_PRIOR = replace(Fusion.unfitted(0, 0), weights=np.array([0.5, 2.7, 1, -1.3, 1.5]))
"""As fitted on a hundred speakers of English. A short list moves the weights only a little from these."""


class DigitString(NamedTuple):
    """The samples of some digits, and their words."""

    samples: np.ndarray
    words: list[str]


@dataclass(frozen=True)
class Design:
    """The choices that the CAVE paper studies."""

    lpcc: bool = False
    n_cepstra: int = 16
    states_per_phoneme: int = 3
    n_centres: int = 3
    flooring: float | None = None
    """Eq. 2's factor, for the paper's enrolment; None for MAP adaptation."""

    @property
    def front_end(self) -> FrontEnd:
        return FrontEnd(np.array(self.lpcc), np.array(self.n_cepstra))


def read_strings(entries: Sequence[Entry]) -> dict[str, list[DigitString]]:
    """Read each speaker's strings of digits. Rows with no text are left out."""
    if not (entries := [entry for entry in entries if entry.text]):
        raise InputError("training digits needs a `text` column, with the digits that each recording holds")
    strings: dict[str, list[DigitString]] = defaultdict(list)
    for entry, recording in zip(entries, read_recordings(entries), strict=True):
        own = strings[entry.speaker]
        new = DigitString(recording.samples, words_of(entry.text))
        if own and len(own[-1].words) < _SHORTEST and len(new.words) < _SHORTEST:
            earlier = own.pop()
            new = DigitString(np.concatenate([earlier.samples, new.samples]), earlier.words + new.words)
        own.append(new)
    return strings


def _on_the_line(samples: np.ndarray, simulator: ChannelSimulator, rng: np.random.Generator) -> np.ndarray:
    """Simulate a call with a pause at each end, from which silence is learnt."""
    return simulator.call(np.pad(samples, rng.integers(400, 4000, 2).tolist()), rng)


def utterances(
    strings: Sequence[DigitString], front_end: FrontEnd, simulator: ChannelSimulator, seconds: float, whole: bool = True
) -> list[Utterance]:
    """Play each string at another speed, then through up to 4 simulated telephones, as far as `seconds` allow.

    Strings that are the `whole` of what words are first learnt from must hold every digit.
    """
    rng = np.random.default_rng(0)
    found = []
    strings = [string for string in strings if len(string.samples) > RATE / 10 * len(string.words)]
    sayings = Counter(word for string in strings for word in string.words)
    if whole and (rare := [digit for digit in DIGITS if sayings[digit] < _FEWEST_SAYINGS]):
        raise InputError(f"too few speakers say {', '.join(rare)}; each digit needs {_FEWEST_SAYINGS} sayings or more")
    n_copies = seconds * RATE / sum(len(string.samples) for string in strings)
    for string in track(strings, "Features"):
        for_rarest = _MOST_COPIES * _FEWEST_SAYINGS / min(sayings[word] for word in string.words)
        for copy in range(int(min(max(n_copies, for_rarest), _MOST_COPIES) + rng.random())):
            sound = at_speed(string.samples.astype(np.float32), rng.choice(_SPEEDS))
            statics = front_end.statics(_on_the_line(sound, simulator, rng) if copy else to_int16(sound))
            found.append(Utterance(with_deltas(statics, speech_mean(statics)), string.words))
    return found


def train_digits(taught: Sequence[Utterance], design: Design) -> Digits:
    """Train the world's digits, with no nuisance directions yet."""
    world = train_words(taught, design.states_per_phoneme, design.n_centres)
    floor = np.zeros(0) if design.flooring is None else design.flooring * overall_variance(taught)
    return Digits(design.front_end, world, floor.astype(np.float32), np.zeros((0, world.states.means.size)))


def with_nuisance(digits: Digits, strings: Iterable[Sequence[DigitString]], simulator: ChannelSimulator) -> Digits:
    """Fit the nuisance directions on each speaker's strings, as recorded and through simulated telephones."""
    rng = np.random.default_rng(0)
    differences: list[np.ndarray] = []
    for own in sorted(strings, key=len, reverse=True):
        if len(differences) < _NUISANCE_CALLS:
            chosen = [own[at] for at in rng.permutation(len(own))[:_NUISANCE_STRINGS].tolist()]
            calls = [(x, s.words) for s in chosen for x in (s.samples, _on_the_line(s.samples, simulator, rng))]
            heard = (digits.align(digits_of("".join(words)), digits.front_end.statics(x)) for x, words in calls)
            if shifts := [digits.shift(alignment.statistics) for alignment in heard if alignment]:
                differences += list(shifts - np.mean(shifts, 0))
    rows = np.array(differences)
    axes = np.linalg.eigh(rows @ rows.T)[1][:, -min(_NUISANCE_RANK, len(rows) // 8 + 1) :]
    return replace(digits, nuisance=unit(axes.T @ rows).astype(np.float16))


def overall_variance(taught: Sequence[Utterance]) -> np.ndarray:
    """Return each feature's variance over all the utterances."""
    return np.concatenate([utterance.frames[::10] for utterance in taught]).var(0)


def _fusion(bundle: Bundle, strings: Mapping[str, Sequence[DigitString]], simulator: ChannelSimulator) -> Fusion:
    """Fit the fusion. Each speaker enrols with one to four strings from their first half, and calls with the second."""
    rng = np.random.default_rng(0)
    engine = Engine(Model(bundle.replacing(opinion=None)), Policy())

    def hear(string: DigitString) -> CallStatistics:
        text = digits_of(" ".join(string.words))
        return listen(engine, [_on_the_line(string.samples, simulator, rng).tobytes()], text)

    enrolments = {}
    calls = []
    for n, (speaker, own) in enumerate(strings.items()):
        half = (len(own) + 1) // 2
        enrolments[speaker] = [hear(own[at]) for at in rng.permutation(half)[: 4 - n % 4].tolist()]
        calls += [(speaker, own[at]) for at in np.resize(half + rng.permutation(len(own) - half), _CALLS).tolist()]
    sites = Sites(
        engine,
        {name: heard for name, heard in enrolments.items() if any(e.alignments[0] and e.handset for e in heard)},
    )
    for call, (caller, string) in enumerate(track(calls, "Calibrating digits")):
        if (alignment := (heard := hear(string)).alignments[0]) and heard.speech_seconds >= MIN_SECONDS:
            for scorer, claimed in sites.claims(caller):
                leads = scorer.digit_scorer.leads(claimed, alignment)
                network_llrs = scorer.backend.llrs(claimed, engine.model.utterance(heard.pooled))
                sites.note(call, caller, claimed, network_llrs, leads, heard.speech_seconds)
    looks, (network, leads, seconds) = sites.looks()
    x = np.c_[network, terms(leads, seconds)]
    weights = fit_weights(x, looks.target, _PRIOR.weights, len(strings))
    return Fusion(weights, fit_thresholds(x @ weights, looks, one_look=True)[0])


def with_digits(
    base: Bundle, strings: Mapping[str, Sequence[DigitString]], design: Design, simulator: ChannelSimulator
) -> Bundle:
    """Return `base` with new digits.

    The fusion is fitted on speakers kept aside, whom the words then learn from too.
    """
    talkative = sorted((s for s in strings if len(strings[s]) > 1), key=lambda s: (len(strings[s]) < 4, shuffled(s)))
    if len(talkative) < MIN_SPEAKERS or len(strings) < MIN_SPEAKERS + 2:
        raise InputError(
            f"training digits needs {MIN_SPEAKERS + 2} speakers, {MIN_SPEAKERS} of them with two strings or more; "
            f"the list has {len(strings)} and {len(talkative)}"
        )
    aside = to_keep_aside(talkative)
    taught, later = (
        utterances(
            [string for speaker in group for string in strings[speaker]],
            design.front_end,
            simulator,
            _TRAINING_SECONDS * sum(len(strings[s]) for s in group) / sum(map(len, strings.values())),
            whole=group is not aside,
        )
        for group in ([speaker for speaker in strings if speaker not in aside], aside)
    )
    digits = with_nuisance(train_digits(taught, design), (strings[s] for s in strings if s not in aside), simulator)
    fusion = _fusion(base.replacing(digits=digits, digit_fusion=_PRIOR), {s: strings[s] for s in aside}, simulator)
    known = [utterance for utterance in taught + later if set(utterance.text) <= set(digits.world.names.tolist())]
    digits = with_nuisance(replace(digits, world=refined(digits.world, known, 3)), strings.values(), simulator)
    return base.replacing(digits=digits, digit_fusion=fusion)
