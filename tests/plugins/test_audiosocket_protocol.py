import uuid
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.plugin import Format, InputError
from streamsv_audiosocket.protocol import Audio, Hangup, Parser, Start
from tests.support.platforms import frame

CALL = uuid.UUID(int=7)
START = frame(0x01, CALL.bytes)


@given(st.sampled_from([1, 2, 3, 7, 323, 9999]), st.lists(st.binary(max_size=400), max_size=8))
def test_any_cutting_of_the_stream_gives_the_same_audio_and_no_keypad_digit(size, payloads):
    audio = b"".join(2 * frame(0x12, payload) + frame(0x03, b"5") for payload in payloads)
    stream, parser = START + audio + frame(0x00), Parser()
    first, *middle, last = (m for at in range(0, len(stream), size) for m in parser.receive(stream[at : at + size]))
    parser.finish()
    assert (first, last) == (Start(str(CALL)), Hangup())
    assert b"".join(message.data for message in middle) == b"".join(2 * payload for payload in payloads)
    assert all(message.format == Format("s16le", 16_000) for message in middle)


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (frame(0x10, bytes(320)), "before the UUID"),
        (b"GET / HTTP/1.1\r\n", "unknown frame kind 0x47"),
        (b"\x01\xff\xff", "cannot be 65535 bytes"),
        (frame(0x01, bytes(15)), "cannot be 15 bytes"),
        (START + START, "second UUID"),
        (START + frame(0xFF, b"\x02"), "error frame"),
    ],
)
def test_a_bad_frame_is_named_as_soon_as_its_header_shows_it(stream, cause):
    with pytest.raises(InputError, match=cause):
        list(Parser().receive(stream))


def test_a_truncated_frame_is_no_hangup():
    parser = Parser()
    assert list(parser.receive(START + frame(0x10, b"ab") + frame(0x10, bytes(320))[:50]))[1:] == [
        Audio(b"ab", Format())
    ]
    with pytest.raises(InputError, match="50 bytes into a frame"):
        parser.finish()


@given(st.binary(max_size=600))
def test_noise_never_starts_a_second_call(noise):
    messages = []
    with suppress(InputError):
        messages.extend(Parser().receive(START + noise))
    assert [message for message in messages if isinstance(message, Start)] == [Start(str(CALL))]
