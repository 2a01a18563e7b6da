import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsv.bus.broker import Broker
from streamsv.bus.messages import BadRequest, ClaimRequest, claim_in, parse_request
from streamsv.bus.topics import Topics
from streamsv.errors import InputError


@given(st.text(min_size=1, max_size=20) | st.sampled_from(["a/b", "+", "#", "%2F", "10.0.0.1:5004"]))
def test_any_id_is_one_level_of_a_topic_and_comes_back(call):
    topic = Topics().call(call, "decision")
    assert topic.count("/") == 4
    assert not {"+", "#", "\0"} & set(topic)
    assert Topics().parse(topic) == (call, "decision")


@pytest.mark.parametrize("prefix", ["", "a/#", "a/+/b", "$SYS", "a/"])
def test_a_prefix_that_would_match_other_topics_is_refused(prefix):
    with pytest.raises(InputError, match="prefix"):
        Topics(prefix)


def test_a_claim_may_have_no_unknown_field():
    assert parse_request("claim", b'{"speaker": " a/+# "}') == ClaimRequest("a/+#")
    assert "`chalenge`" in parse_request("claim", b'{"speaker": "a", "chalenge": true}').detail


def test_a_claim_id_is_as_short_as_any_id():
    assert parse_request("claim", b'{"speaker": "a", "claim_id": "%s"}' % (b"x" * 256)) == ClaimRequest("a", "x" * 256)
    assert "256" in parse_request("claim", b'{"speaker": "a", "claim_id": "%s"}' % (b"x" * 257)).detail


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"\xff",
        b"4711",
        b'{"text": "4711"}',
        b'{"speaker": "", "text": "4711"}',
        b'{"speaker": 4711}',
        b'{"speaker": "a", "text": "4711x"}',
        b'{"speaker": "a", "text": ""}',
        b'{"speaker": "a", "text": "4711", "challenge": true}',
        b'{"speaker": "a", "text": "4711"',
        b'{"speaker": "a", "x": ' + b"[" * 4000,
        b'{"speaker": "a", "text": "' + b"4711" * 2000 + b'"}',
    ],
    ids=lambda payload: payload[:30],
)
def test_a_bad_claim_is_explained_without_repeating_it(payload):
    request = parse_request("claim", payload)
    assert isinstance(request, BadRequest)
    assert "4711" not in request.detail


@pytest.mark.parametrize(
    ("metadata", "claim"),
    [
        ({"speaker": 17, "challenge": "True", "progress": "0", "from": "x"}, ClaimRequest("17", challenge=True)),
        ({"speaker": "ann", "enroll": True, "consent": "yes", "text": ""}, ClaimRequest("ann")),
        ({"speaker": "", "challenge": "true"}, None),
    ],
)
def test_a_platforms_metadata_can_claim_and_do_nothing_else(metadata, claim):
    assert claim_in(metadata) == claim


def test_a_challenge_that_is_misspelt_does_not_become_a_plain_claim():
    assert isinstance(claim_in({"speaker": "ann", "challenge": "ture"}), BadRequest)


def test_a_brokers_password_is_read_and_never_shown():
    broker = Broker.from_url("mqtts://me:s%40cret@bus.example")
    assert (broker.address.port, bool(broker.tls), broker.password) == (8883, True, "s@cret")
    assert "cret" not in repr(broker)
    with pytest.raises(InputError) as error:
        Broker.from_url("mqtt://me:secret@bus.example:port")
    assert "secret" not in str(error.value)
