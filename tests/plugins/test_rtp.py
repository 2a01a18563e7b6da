import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.plugin import InputError
from streamsv_rtp.protocol import RtpOptions, Senders
from tests.plugins.fakes import PEER, NotingHost
from tests.support.platforms import rtcp_bye, rtp


def payload(n):
    return bytes([n % 200]) * 160


def packets(numbers, first=0, **header):
    return [rtp(first + n, 160 * (first + n), payload(n), **header) for n in numbers]


def lines(datagrams, rounds=2, sender=PEER, **options):
    host = NotingHost()
    senders = Senders(host, RtpOptions(**options))
    for datagram in datagrams:
        senders.receive(datagram, sender)
    for _ in range(rounds):
        senders.tend()
    return host.lines


@given(
    st.sampled_from([0, 65_520, 2**32 // 160 - 20]),
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 2)), min_size=10, max_size=60),
    st.sets(st.integers(0, 30).map(lambda n: 2 * n)),
)
def test_late_repeated_and_lost_packets_leave_the_rest_in_order(first, fates, lost):
    kept = [n for n in range(len(fates)) if n not in lost]
    arrivals = sorted((n + fates[n][0] + copy, n) for n in kept for copy in range(fates[n][1]))
    (line,) = lines(packets([n for _, n in arrivals], first))
    assert line.audio == b"".join(map(payload, kept))


def test_csrcs_an_extension_and_padding_are_no_audio():
    dressed = struct.pack("!BBHII", 0xB1, 0, 4, 640, 7) + b"csrc" + b"\xbe\xde\0\1four" + payload(4) + b"\0\0\3"
    too_short = struct.pack("!BBHII", 0x9F, 0, 5, 800, 7) + bytes(20)
    assert lines([*packets(range(4)), dressed, too_short, b"\0\1stun" * 5])[0].audio == b"".join(map(payload, range(5)))


@pytest.mark.parametrize(("gap", "silence"), [(400, 0), (4000, 4000), (2**30, 8000), (-4000, 0)])
def test_a_pause_is_put_back_as_a_second_of_silence_at_most(gap, silence):
    (line,) = lines([*packets(range(4)), rtp(4, 640 + gap, payload(4), 0x80)])
    assert line.audio[640:] == b"\xff" * silence + payload(4)


def test_keypad_digits_and_comfort_noise_are_dropped():
    others = [rtp(4, 640, b"\x05\x0a\0\xa0", 101), rtp(5, 640, b"\x05\x8a\0\xa0", 96), rtp(6, 640, b"\x40", 13)]
    assert lines([*packets(range(4)), *others, rtp(7, 640, payload(4))])[0].audio == b"".join(map(payload, range(5)))


def test_a_new_ssrc_is_a_new_call_but_a_stranger_among_the_packets_is_not():
    mixed = [p for pair in zip(packets(range(4, 24)), packets(range(100, 120), ssrc=9), strict=True) for p in pair]
    first, second = lines([*packets(range(4)), *mixed, *packets([24]), *packets(range(6), 500, ssrc=8), rtcp_bye(7)])
    assert (first.audio, first.ended) == (b"".join(map(payload, range(25))), "new_stream")
    assert (second.audio, second.ended, second.id) == (b"".join(map(payload, range(6))), None, "127.0.0.1:4000")


def test_a_sender_that_numbers_its_packets_afresh_stays_one_call():
    (line,) = lines(packets(range(10)) + [rtp(30_000 + n, 160 * n, payload(n)) for n in range(10, 20)])
    assert line.audio == b"".join(map(payload, range(20)))


def test_a_stream_ends_by_rtcp_or_by_falling_quiet():
    assert lines([*packets(range(5)), rtcp_bye()], 0)[0].ended == "hangup"
    assert [(line.doubted, line.ended) for n in (1, 2, 21) for line in lines(packets(range(5)), n)] == [
        (False, None),
        (True, None),
        (True, "hangup"),
    ]


def test_a_stray_packet_or_a_stranger_starts_no_call():
    assert lines(packets([1, 1, 1, 1, 2])) == lines(packets(range(20)), sender=("192.0.2.7", 4000)) == []


@pytest.mark.parametrize(
    ("kind", "size", "option", "format"),
    [
        (8, 160, "", ("alaw", 8000)),
        (11, 320, "", ("s16be", 8000)),
        (11, 1460, "", ("s16be", 44_100)),
        (118, 640, "", ("s16be", 16_000)),
        (97, 640, "97=L16/16000", ("s16be", 16_000)),
    ],
)
def test_payload_types(kind, size, option, format):
    assert lines([rtp(n, 0, bytes(size), kind) for n in range(5)], payloads=option)[0].formats == {format}


def test_another_codec_is_an_error():
    assert lines(packets(range(60), kind=9))[0].ended == "protocol_error"
    with pytest.raises(InputError, match="opus"):
        RtpOptions(payloads="96=opus/48000").formats()


def test_a_flood_is_dropped():
    assert len(lines([rtp(n, 8000 * n, b"x") for n in range(20_000)])[0].audio) < 2_100_000
