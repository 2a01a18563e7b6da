"""Faults of the network: lost packets, and real codecs at their lowest rates."""

import io

import numpy as np
import soundfile

from streamsv.audio import RATE
from streamsv.audio.stream import to_int16
from streamsv.training.signals import at_level, white_noise

_FFMPEG_CODECS: list[tuple[str, tuple[int, ...], dict[str, str], float]] = [
    # The encoder, its rates in bits a second, its options, and how often it is drawn. Slow ones are drawn less.
    ("libopus", (5000, 6000, 8000), {"application": "voip", "compression_level": "0"}, 0.2),
    ("libopus", (8000, 12000), {"application": "lowdelay", "compression_level": "0"}, 0.1),
    ("libmp3lame", (8000, 8000, 16000), {"compression_level": "7"}, 0.24),
    ("aac", (6000, 8000, 12000), {"aac_coder": "fast"}, 0.16),
    ("g723_1", (6300,), {}, 0.1),
    ("real_144", (8000,), {}, 0.04),
    ("nellymoser", (16000,), {}, 0.08),
    ("dfpwm", (8000,), {}, 0.08),
]


def through_libsndfile(x: np.ndarray, codec: str) -> np.ndarray:
    """Return the int16 samples that are decoded from floats, from -1 to 1, coded as this WAV subtype."""
    file = io.BytesIO()
    soundfile.write(file, to_int16(x * 32768).clip(-32700, 32700), RATE, format="WAV", subtype=codec)
    file.seek(0)
    return soundfile.read(file, dtype="int16")[0][: len(x)]


def tandem(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pass through two telephone codecs in a row."""
    for codec in rng.choice(["GSM610", "GSM610", "NMS_ADPCM_16", "IMA_ADPCM"], 2):
        x = through_libsndfile(at_level(np.roll(x, 37), rng.uniform(-40, -18)), codec).astype(np.float32)
    return x


def low_rate_codec(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pass through one of FFmpeg's codecs at a low bit rate."""
    import av  # It is slow to import.

    name, rates, options, _ = _FFMPEG_CODECS[rng.choice(len(_FFMPEG_CODECS), p=[row[-1] for row in _FFMPEG_CODECS])]
    encoder = av.AudioCodecContext.create(name, "w")
    decoder = av.AudioCodecContext.create(name.replace("libmp3lame", "mp3"), "r")
    assert isinstance(encoder, av.AudioCodecContext)
    assert isinstance(decoder, av.AudioCodecContext)
    assert encoder.codec.audio_formats
    encoder.format = encoder.codec.audio_formats[0]
    encoder.options = dict(options)
    encoder.bit_rate = int(rng.choice(rates))
    for context in encoder, decoder:
        context.sample_rate = RATE
        context.layout = "mono"

    frame = av.AudioFrame.from_ndarray(to_int16(32768 * at_level(x, rng.uniform(-28, -18)))[None], "s16", "mono")
    frame.sample_rate = RATE
    frame.pts = 0
    packets = encoder.encode(frame) + encoder.encode(None)
    decoder.extradata = encoder.extradata
    frames = [frame for packet in packets for frame in decoder.decode(packet)]
    decoded = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    assert frames[0].sample_rate % RATE == 0
    return decoded[:: frames[0].sample_rate // RATE].astype(np.float32)[: len(x)]  # Opus is decoded at 48 kHz.


def packet_loss(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Lose packets, singly or in bursts. Each is left out, or replaced by silence, noise or the last good one."""
    size = rng.choice([80, 160, 160, 160, 240, 480])
    packets = x[: len(x) // size * size].reshape(-1, size)
    burst = rng.choice([1, 1, 2, 4])
    is_lost = (rng.random(len(packets) // burst + 1) < rng.uniform(0.04, 0.35)).repeat(burst)[: len(packets)]
    kind = rng.integers(4)
    if kind == 0:
        return packets[~is_lost].ravel()
    if kind == 1:
        substitutes = np.zeros_like(packets)
    elif kind == 2:
        substitutes = white_noise(packets.size, rng).reshape(packets.shape) * np.float32(10 ** rng.uniform(-2.5, -0.7))
    else:
        last_good = np.maximum.accumulate(np.where(is_lost, 0, np.arange(len(packets))))
        substitutes = packets[last_good] * np.float32(rng.uniform(0.5, 1))
    return np.where(is_lost[:, None], substitutes, packets).ravel()


def jitter(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Play some packets twice or out of their order."""
    size = rng.choice([80, 160, 240])
    packets = x[: len(x) // size * size].reshape(-1, size)
    moves = rng.integers(-2, 3, len(packets)) * (rng.random(len(packets)) < rng.uniform(0.1, 0.5))
    return packets[(np.arange(len(packets)) + moves).clip(0, len(packets) - 1)].ravel()
