import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.plugin import InputError
from streamsv_siprec.metadata import Roster
from streamsv_siprec.recorder import Link, Recorder
from streamsv_siprec.recording import SiprecOptions
from streamsv_siprec.sip import Framer, parse
from tests.plugins.fakes import PEER, NotingHost
from tests.support.platforms import METADATA, offer, rtp, sip

CALLER = (PEER.host, 6002)
ORACLE = """<recording xmlns="urn:ietf:params:xml:ns:recording" xmlns:v="urn:vendor">
<participant id="a"><nameID aor="sip:desk@x"/><send>s1</send><v:callingParty>false</v:callingParty></participant>
<participant id="b"><nameID aor="tel:+1555;x=1"/><send>s2</send><v:callingParty>true</v:callingParty></participant>
<stream id="s1"><label>16777227</label></stream><stream id="s2"><label>16777228</label></stream></recording>"""


class Sbc:
    """It stands for the media ports too."""

    def __init__(self, metadata=METADATA, *headers, ack=True, **options):
        self.host, self.ports, self.heard, self._sequence = NotingHost(), {}, [], 0
        self.recorder = Recorder(self.host, SiprecOptions(**options), self)
        self.invite = sip("INVITE", "c", 1, "", offer(6000, 6002), metadata, *headers)
        self.answer = self.ask(self.invite)
        self.tag = re.search(r"To: .*tag=(\w+)", self.answer)[1]
        if ack:
            self.ask(sip("ACK", "c", 1, self.tag))

    def open(self, receive):
        self.ports[port := 20_000 + 2 * len(self.ports)] = receive
        return port

    def drain(self, port):
        pass

    def close(self, port):
        del self.ports[port]

    def ask(self, request, peer=PEER.host):
        self.recorder.receive(request, Link(peer, PEER, "udp", lambda data: self.heard.append(data.decode())))
        return self.heard[-1]

    def say(self, letter, port=20_002, sender=CALLER):
        """Gives the letters that each call has heard."""
        for _ in range(10):
            self._sequence += 1
            self.ports[port](rtp(self._sequence, 0, letter * 160), sender)
        self.wait(1)
        return [bytes(dict.fromkeys(line.audio)) for line in self.host.lines]

    def wait(self, seconds):
        for _ in range(2 * seconds):
            self.recorder.tend()


def test_every_stream_is_answered_with_its_label_and_one_codec():
    sbc = Sbc(METADATA, "Supported: timer", "x: 1800", "Record-Route: <sip:edge;lr>", "X-Speaker: Zoë")
    lines = sbc.answer.split("\r\n")
    streams = [(f"m=audio {port} RTP/AVP 0 101", "a=recvonly", f"a=label:{n}") for n, port in enumerate(sbc.ports, 1)]
    assert [x for x in lines if re.match("m=|a=[^r]|a=recv", x)] == [line for stream in streams for line in stream]
    assert {"SIP/2.0 200 OK", "Session-Expires: 1800;refresher=uac", "Record-Route: <sip:edge;lr>"} <= set(lines)
    assert "+sip.srs" in sbc.answer
    assert sbc.host.lines[0].speaker == "Zoë"


def test_the_answer_is_repeated_until_its_ack_and_a_repeated_invite_is_no_second_call():
    sbc = Sbc(ack=False)
    assert sbc.ask(sbc.invite) == sbc.answer
    sbc.wait(2)
    assert (sbc.heard, len(sbc.host.lines)) == ([sbc.answer] * 4, 1)
    sbc.wait(31)
    assert (sbc.heard[-1][:4], sbc.host.lines[0].ended, sbc.ports) == ("BYE ", "protocol_error", {})


def test_hold_keeps_the_call_and_its_ports_and_the_caller_may_come_back_from_elsewhere():
    sbc = Sbc()
    sbc.say(b"a")
    held = sbc.ask(sip("INVITE", "c", 2, sbc.tag, offer(6000, 6002, direction="inactive")))
    resumed = sbc.ask(sip("INVITE", "c", 3, sbc.tag, offer(6000, 7002)))
    refreshed = sbc.ask(sip("INVITE", "c", 4, sbc.tag))
    assert held.count("a=inactive") == resumed.count("a=recvonly") == 2
    assert [re.search(r"o=\S+ \d+ (\d+)", text)[1] for text in (sbc.answer, held, resumed, refreshed)] == list("1233")
    assert sbc.say(b"b", sender=(PEER.host, 7002)) == [b"ab"]


def test_neither_the_agent_nor_a_stranger_is_heard():
    sbc = Sbc()
    sbc.say(b"x", 20_000, (PEER.host, 6000))
    sbc.say(b"y", sender=("192.0.2.7", 6002))
    sbc.say(b"a")
    assert sbc.say(b"z", sender=(PEER.host, 9)) == [b"a"]
    for request, peer in ((sip("BYE", "c", 2, "guess"), PEER.host), (sip("BYE", "c", 2, sbc.tag), "192.0.2.7")):
        assert sbc.ask(request, peer).startswith("SIP/2.0 481")
    assert sbc.host.lines[0].ended is None


def test_the_agents_stream_only_tells_echo_and_no_fault_in_it_ends_the_call():
    sbc = Sbc()
    sbc.say(b"x", 20_000, (PEER.host, 9))
    sbc.say(b"y", 20_000, (PEER.host, 6000))
    for number in range(21, 200):
        sbc.ports[20_000](rtp(number, 0, b"z" * 160, kind=18), (PEER.host, 6000))
    (line,) = sbc.host.lines
    assert (bytes(dict.fromkeys(line.agent)), line.audio, line.ended) == (b"xy", b"", None)


def test_the_offered_address_takes_over_from_one_that_got_in_first_as_a_new_call():
    sbc = Sbc()
    sbc.say(b"z", sender=(PEER.host, 9))
    assert sbc.say(b"a") == [b"z", b"a"]


def test_another_caller_on_the_stream_is_a_new_call_and_the_agent_never_is():
    sbc = Sbc(claim_number=True)
    sbc.say(b"a")
    sbc.ask(sip("UPDATE", "c", 2, sbc.tag, "", METADATA.replace("0100", "0199")))
    assert sbc.say(b"b") == [b"a", b"b"]
    assert [(line.speaker, line.ended) for line in sbc.host.lines] == [("+15550100", "new_stream"), ("+15550199", None)]
    left = '<participantsessionassoc participant_id="p1"><disassociate-time>now</disassociate-time>'
    sbc.ask(sip("UPDATE", "c", 3, sbc.tag, "", f"<r><datamode>partial</datamode>{left}</participantsessionassoc></r>"))
    assert sbc.say(b"x", 20_000, (PEER.host, 6000)) == sbc.say(b"c") == [b"a", b"b"]


@pytest.mark.parametrize(("options", "heard"), [({}, b""), ({"stream": 2}, b"a")])
def test_with_no_metadata_only_a_setting_can_name_the_callers_stream(options, heard):
    assert Sbc("", **options).say(b"a") == [heard]


@pytest.mark.parametrize(
    ("metadata", "agents", "label"),
    [
        (METADATA, "", "2"),
        (METADATA, "carrier", "1"),
        (ORACLE, "", "16777228"),
        (re.sub("<(/?)", r"<\1r:", METADATA).replace("xmlns", "xmlns:r"), "", "2"),
        (METADATA.replace("<send>s1", "<send>s2"), "", None),
        (METADATA.replace("<send>s2</send>", ""), "", None),
    ],
)
def test_the_callers_stream_is_found_by_its_sender_and_is_never_a_mix(metadata, agents, label):
    (roster := Roster(agents)).update(metadata.encode())
    assert roster.label() == label


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (sip("OPTIONS", "d", 1), 200),
        (sip("REGISTER", "d", 1), 405),
        (sip("CANCEL", "d", 1), 481),
        (sip("INVITE", "d", 1, "", offer(6000), "", "Require: 100rel"), 420),
        (sip("INVITE", "d", 1, "", offer(6000).replace("AVP", "SAVP")), 488),
        (sip("INVITE", "d", 1, "", offer(*[6000] * 9)), 488),
        (sip("INVITE", "d", 1, "", offer(6000), '<!DOCTYPE r [<!ENTITY a "b">]><r>&a;</r>'), 488),
        (sip("INVITE", "d", 1, "", offer(6000), "<r>"), 488),
    ],
    ids=lambda value: str(value)[:12],
)
def test_other_requests_leave_no_call_and_no_port(request_, status):
    sbc = Sbc()
    assert sbc.ask(request_).startswith(f"SIP/2.0 {status}")
    assert (len(sbc.host.lines), len(sbc.ports)) == (1, 2)


@given(st.integers(1, 700))
def test_tcp_may_cut_messages_anywhere(size):
    messages = [sip("INVITE", "c", 1, "", offer(6000), METADATA), sip("BYE", "c", 2, "t")]
    data, framer = b"\r\n\r\n".join(messages), Framer()
    assert [m for at in range(0, len(data), size) for m in framer.receive(data[at : at + size])] == messages


@pytest.mark.parametrize(
    "data", [b"x" * 70_000, b"A b SIP/2.0\r\nl: 99999\r\n\r\n", b"A b SIP/2.0\r\nl: -1\r\n\r\n"], ids=len
)
def test_a_message_beyond_the_limit_is_refused_before_it_has_all_come(data):
    with pytest.raises(InputError, match="65536"):
        list(Framer().receive(data))


def test_compact_and_folded_headers_are_read():
    request = parse(b"BYE sip:a SIP/2.0\nv: x\nf: <sip:b;tag=no>\n ;tag=yes\nt: sip:a\ni: c\nCSEQ: 7 BYE\n\n")
    assert (request.tag("from"), request.get("call-id"), request.number) == ("yes", "c", 7)
