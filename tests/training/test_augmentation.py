import numpy as np
import pytest

from streamsv.features.framing import Framer, stack
from streamsv.features.spectrum import N_BANDS, analyse
from streamsv.training.augment import ChannelSimulator
from streamsv.training.examples import VoicePairs
from streamsv.training.signals import at_level, istft, stft
from streamsv.training.voice_changes import PERSONS, VoiceChange
from tests.support.speech import VOICES, as_pcm, speech

SPEECH = at_level(speech("john")[:40_000].astype(np.float32))
TELEPHONES = ChannelSimulator([speech("cori")[::-1]], [speech("linda")])


@pytest.mark.parametrize("size", [128, 160, 512])
def test_the_short_time_transform_is_inverted_exactly(size):
    np.testing.assert_allclose(istft(stft(SPEECH[:9999], size), 9999), SPEECH[:9999], atol=1e-4)


@pytest.mark.parametrize("name", TELEPHONES.faults)
def test_every_fault_changes_the_sound_and_leaves_some(name):
    fault, _ = TELEPHONES.faults[name]
    for seed in range(12):
        spoilt = fault(SPEECH, np.random.default_rng(seed))
        assert 0.5 * len(SPEECH) < len(spoilt) <= len(SPEECH)
        assert 0 < spoilt.std() < np.inf
        assert not np.allclose(at_level(spoilt), SPEECH[: len(spoilt)], atol=1e-3)


def pitch_and_envelope(x):
    rows = analyse(stack(Framer().steps(as_pcm(x).tobytes())).spans)
    voiced = rows[rows[:, -1] > np.median(rows[:, -1])]
    bands = voiced[:, :N_BANDS].mean(0)[14:44]
    return 2 ** np.median(voiced[:, -2] / voiced[:, -1]), bands - bands.mean()


def test_pitch_can_be_moved_while_the_formants_stay():
    changes = VoiceChange(), VoiceChange(1.15, 1), VoiceChange(1.15, 1.15)
    (pitch, envelope), (moved, kept), (_, shifted) = (pitch_and_envelope(c.applied(SPEECH)) for c in changes)
    assert moved / pitch == pytest.approx(1.15, rel=0.04)
    assert np.abs(kept - envelope).mean() < 0.6 * np.abs(shifted - envelope).mean()


def test_a_group_is_of_one_kind_of_person_and_its_labels_are_classes():
    recipe, rng = VoicePairs([speech(voice) for voice in VOICES], TELEPHONES), np.random.default_rng(0)
    for _ in range(4):
        labels = np.array([pair.label for pair in recipe.pairs(rng)])
        assert labels.max() < recipe.n_classes
        assert labels.max() < 0 or len(set(labels % len(PERSONS))) == 1
