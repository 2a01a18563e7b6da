"""Remake the demo's and the tests' speech with Piper voices, through simulated telephones.

usage: python tools/make_voices.py      (needs piper-tts and huggingface_hub)
"""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from streamsv.audio import RATE
from streamsv.cli.showcase import DIGIT_SAMPLES
from streamsv.training.signals import at_level, shaped

ROOT = Path(__file__).resolve().parents[1]
VOICES = {
    "linda": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "cori": "en/en_GB/cori/high/en_GB-cori-high",
    "john": "en/en_US/john/medium/en_US-john-medium",
}
WORDS = ("Zero", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")
HERTZ = np.array([0, 150, 300, 600, 1200, 2000, 2800, 3400, 4000])
TELEPHONES = {
    "enrol": np.array([-40, -14, -3, 0, 0, 2, 3, 0, -30]),
    "call": np.array([-45, -22, -8, -2, 3, 1, 5, -3, -35]),
}
TEXTS = {
    "enrol": "Good morning. I opened my account about six years ago, when we first moved to the coast, and I have "
    "never had much reason to ring you before. My daughter says that I should set up this voice check, so that I "
    "need not remember which school I went to, or what our first dog was called. I usually telephone from the "
    "kitchen, though sometimes I am in the garden or on my way to the shops. Please tell me when you have heard "
    "enough, because I could go on about the weather for a very long while.",
    "call": "Hello, I am ringing about a payment that left my account on Thursday. I do not recognise the name of the "
    "shop, and the amount looks much too large. Could you check where it went, and then send a new card to my home "
    "address? I would also like to know how long a refund usually takes, since the rent is due next week.",
}


def say(voice: PiperVoice, text: str, pause: int = 5000) -> np.ndarray:
    sentences = [np.pad(chunk.audio_float_array, (0, pause)) for chunk in voice.synthesize(text)]
    return soxr.resample(np.concatenate(sentences), voice.config.sample_rate, RATE)


def digits_one_by_one(voice: PiperVoice) -> np.ndarray:
    """Zero to nine, each in a slot of its own, so that any string can be put together."""
    takes = (min((say(voice, f"{word}.", 0) for _ in range(3)), key=len) for word in WORDS)  # a long take has babbled
    return np.concatenate([np.pad(at_level(take), (0, DIGIT_SAMPLES))[:DIGIT_SAMPLES] for take in takes])


def save(name: str, speech: np.ndarray, telephone: str) -> None:
    heard = at_level(shaped(speech, HERTZ, TELEPHONES[telephone]), -26)
    in_demo = name.startswith(("linda-enrol", "linda-call", "cori-call"))
    path = ROOT / ("streamsv/cli/voices" if in_demo else "tests/voices") / f"{name}.wav"
    soundfile.write(path, heard + np.random.default_rng(0).normal(0, 4e-4, len(heard)), RATE, "ULAW")


def main() -> None:
    for name, path in VOICES.items():
        voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", path + e) for e in (".onnx", ".onnx.json")))
        for kind, text in TEXTS.items():
            save(f"{name}-{kind}", say(voice, text), kind)
            if name == "linda" or (name, kind) == ("john", "call"):
                save(f"{name}-{kind}-digits", digits_one_by_one(voice), kind)
        if name == "linda":
            save("linda-fluent", say(voice, "four seven one nine oh two six three."), "call")


if __name__ == "__main__":
    main()
