"""Whole models from lists: a part is trained, and the calibration that depends on it is refitted."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamsv.errors import InputError
from streamsv.models.bundle import Bundle
from streamsv.models.tdnn import Tdnn
from streamsv.progress import track
from streamsv.training.calibration import DevSet, calibrate_default, calibrate_paper
from streamsv.training.corpus import LabelledRecording, shuffled
from streamsv.training.handsets import SpeechFrames, find_classes, speech_frames, train_handsets
from streamsv.training.sites import MIN_SPEAKERS, to_keep_aside
from streamsv.training.thresholds import CalibrationReport

MAX_CALLS = 12
"""Of one speaker, in a calibration."""


def _by_speaker(recordings: Sequence[LabelledRecording]) -> dict[str, list[LabelledRecording]]:
    groups = defaultdict(list)
    for recording in recordings:
        groups[recording.speaker].append(recording)
    return groups


def _halves(recordings: Sequence[LabelledRecording], reference: str) -> DevSet:
    """Enrol on first halves and call with second halves, as each handset often carries the same sentences."""
    enrolments = {}
    calls = []
    for speaker, own in _by_speaker(recordings).items():
        handset = reference if any(r.handset == reference for r in own) else own[0].handset
        halves = defaultdict(list)
        for recording in own:
            halves[recording.handset].append(np.array_split(recording.samples, 2))
        enrolments[speaker] = np.concatenate([first for first, _ in halves[handset]])
        calls += [(speaker, np.concatenate([second for _, second in both])) for both in halves.values()][:MAX_CALLS]
    return DevSet(enrolments, calls)


def with_handsets(
    base: Bundle,
    recordings: Sequence[LabelledRecording],
    reference: str = "reference",
    first_order: bool = False,
    n_classes: int = 8,
    phi: float | None = None,
) -> Bundle:
    """Return `base` with new handset GMMs and UBMs. If no recording names its handset, classes are found."""
    speakers = sorted({r.speaker for r in recordings}, key=shuffled)
    if len(speakers) < 2 * MIN_SPEAKERS:
        raise InputError(
            f"the list has {len(speakers)} speakers; training needs {2 * MIN_SPEAKERS}, as some are kept aside"
        )
    if len({bool(r.handset) for r in recordings}) > 1:
        raise InputError("some rows name their handset and some do not; name all, or none to have classes found")
    gate = base.part("gate", Tdnn)
    heard = [SpeechFrames(r.speaker, r.handset, speech_frames(gate, r.samples)) for r in track(recordings, "Features")]
    if not (spoken := [(r, h) for r, h in zip(recordings, heard, strict=True) if len(h.frames)]):
        raise InputError("there is no speech in the recordings")
    names = [h.handset for _, h in spoken] if recordings[0].handset else find_classes([h for _, h in spoken], n_classes)
    spoken = [(replace(r, handset=n), replace(h, handset=n)) for (r, h), n in zip(spoken, names, strict=True)]
    aside = set(to_keep_aside(speakers))
    handsets, backgrounds = train_handsets([h for _, h in spoken if h.speaker not in aside], reference, first_order)
    if phi is not None:
        handsets = replace(handsets, phi=np.array(phi))
    bundle = base.replacing(handsets=handsets, backgrounds=backgrounds)
    dev_set = _halves([r for r, _ in spoken if r.speaker in aside], reference)
    return calibrate_default(calibrate_paper(bundle, dev_set), dev_set, keep_network=True)[0]


def recalibrated(base: Bundle, recordings: Sequence[LabelledRecording]) -> tuple[Bundle, CalibrationReport]:
    """Return `base` with its default system calibrated on a site's calls. Each speaker's first call enrols."""
    groups = {speaker: own for speaker, own in _by_speaker(recordings).items() if len(own) > 1}
    if len(groups) < MIN_SPEAKERS:
        raise InputError(
            f"calibration needs {MIN_SPEAKERS} speakers with two or more calls each; the list has {len(groups)}"
        )
    enrolments = {speaker: own[0].samples for speaker, own in groups.items()}
    calls = [(speaker, r.samples) for speaker, own in groups.items() for r in own[1 : 1 + MAX_CALLS]]
    return calibrate_default(base, DevSet(enrolments, calls))
