"""Through PortAudio, with ALSA's file plugin as the microphone."""

import ctypes.util
import os
import subprocess
import sys

import numpy as np
import pytest
import soxr

from tests.support.speech import speech

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not ctypes.util.find_library("portaudio"), reason="needs PortAudio on ALSA"
)


@pytest.fixture
def mic(tmp_path, model):
    def run(samples, *arguments):
        device = "pcm.none { type hw; card 99 }"
        if samples is not None:
            np.r_[soxr.resample(samples, 8000, 44_100), np.zeros(44_100, np.int16)].tofile(tmp_path / "mic.raw")
            source = f'file "/dev/null"; infile "{tmp_path}/mic.raw"; format "raw"'
            device = f"pcm.!default {{ type file; slave.pcm {{ type null }}; {source} }}"
        (tmp_path / "alsa.conf").write_text(device)
        environment = os.environ | {
            "ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf"),
            "FORCE_COLOR": "1",
            "TERM": "xterm",
        }
        command = [sys.executable, "-m", "streamsv", "mic", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    return run


def test_enrol_and_verify_with_live_meters_and_on_the_bus(mic, bus, mosquitto):
    enrolled = mic(speech("linda", "enrol"), "enroll", "linda")
    assert (enrolled.returncode, "enrolment" in enrolled.stdout, "enrolled linda" in enrolled.stdout) == (0, True, True)
    assert mic(speech("john"), "verify", "linda").returncode == 1
    assert bus.heard == []
    accepted = mic(speech("linda"), "verify", "linda", "--mqtt", mosquitto.url, "--device", "default")
    assert (accepted.returncode, all(word in accepted.stdout for word in ("level", "Jensen", "accept"))) == (0, True)
    (call,) = {topic.split("/")[3] for topic, _ in bus.heard if "/calls/" in topic}
    assert bus.decisions(call) == ["accept"]


def test_a_missing_microphone_is_explained(mic):
    none, unknown = mic(None, "verify", "linda"), mic(speech("john"), "verify", "linda", "--device", "Yeti")
    assert (none.returncode, "plug one in" in none.stderr) == (2, True)
    assert (unknown.returncode, "--device" in unknown.stderr, "default (44100 Hz)" in unknown.stderr) == (2, True, True)


def test_a_missing_portaudio_is_explained(mic, tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = mic(None, "enroll", "linda")
    assert (done.returncode, "apt install libportaudio2" in done.stderr) == (2, True)
