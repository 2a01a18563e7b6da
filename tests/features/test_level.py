from hypothesis import given
from hypothesis import strategies as st

from streamsv.features.level import CallerLevel, Loudness


def judged(*levels):
    caller = CallerLevel()
    return [caller.judge(level) for level in levels]


@given(st.integers(-60, -15), st.lists(st.integers(-7, 7), min_size=1, max_size=200))
def test_one_voice_is_all_the_callers_however_quiet(level, changes):
    assert set(judged(*(level + change for change in changes))) == {Loudness.CALLER}


def test_far_fainter_speech_is_not_the_callers():
    assert judged(-20, -45, -45, -21) == [Loudness.CALLER, Loudness.FAINTER, Loudness.FAINTER, Loudness.CALLER]


def test_one_loud_block_may_be_a_cough_but_two_are_the_caller():
    assert Loudness.NEW_CALLER not in judged(*[-45] * 5, -20, *[-45] * 50, -20)
    assert judged(*[-45] * 5, -20, -20, -45)[-2:] == [Loudness.NEW_CALLER, Loudness.FAINTER]


def test_a_minute_of_nothing_but_fainter_speech_is_a_new_caller():
    found = judged(-20, *[-45] * 120)
    assert (found.count(Loudness.NEW_CALLER), found[-1]) == (1, Loudness.CALLER)
