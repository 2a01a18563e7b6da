from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from streamsv.errors import InputError
from streamsv.verify.digits.text import DIGITS, digits_of, draw_prompt
from tests.support.speech import digits


@pytest.mark.parametrize(
    "text", ["4701", "4 7 0 1", "47-01", " 47.01\n", "4,7,Oh,1", "(47) 01", "\u0664\u0667\u0660\u0661", "47\u201301"]
)
def test_digits_may_be_typed_as_people_do(text):
    assert digits_of(text) == "4701"


@pytest.mark.parametrize("text", ["", "--", "4711x", "4.711E+03", "four", "4711" * 9])
def test_other_text_is_refused_without_being_repeated(text):
    with pytest.raises(InputError) as error:
        digits_of(text)
    assert "711" not in str(error.value)


def test_prompts_vary_and_hold_the_digits_wanted():
    prompts = [draw_prompt() for _ in range(500)]
    assert len(set(prompts)) > 490
    assert {prompt[place] for prompt in prompts for place in (0, 7)} == set(DIGITS)
    assert not any(digit * 2 in prompt for prompt in prompts for digit in DIGITS)
    assert set(draw_prompt("19")) >= {"1", "9"}


def test_the_papers_enrolment_floors_variances_and_lets_the_world_stand_in_for_a_missing_word(model):
    world, width = model.digits.world, model.digits.world.states.means.shape[-1]
    system = replace(model.digits, floor=np.full(width, 0.4, np.float32))

    def heard(text):
        return system.align(text, system.front_end.statics(digits("linda", text))).statistics

    enrolled = heard("151") + heard("515")
    assert system.missing(enrolled) == "02346789"
    speaker = system.speaker(enrolled).reshape(len(enrolled), -1)
    assert (speaker * heard("2734")).sum() == 0

    best = enrolled[:, 0].argmax()
    mean, square = np.split(enrolled[best, 1:] / enrolled[best, 0], 2)
    theirs = (array.reshape(-1, width)[best] for array in (world.states.means, world.states.variances))
    frame = np.random.default_rng(0).normal(mean)
    pairs = ((mean, square - mean**2), theirs)
    own, others = (stats.norm.logpdf(frame, m, np.maximum(v, 0.4) ** 0.5).sum() for m, v in pairs)
    assert speaker[best] @ np.r_[1, frame, frame**2] == pytest.approx(own - others, abs=0.01)
