"""Loading every numba kernel, and compiling it the first time, so that no live call waits for that."""

import numpy as np

from streamsv.audio.echo import EchoSuppressor
from streamsv.engine.extractor import OnlineExtractor
from streamsv.engine.offline import add_large_embedding
from streamsv.features.framing import BLOCK, STEP, Framer, stack
from streamsv.features.level import foreground
from streamsv.features.normalising import normalise_gain
from streamsv.features.spectrum import analyse
from streamsv.verify.digits.decoder import DigitDecoder
from streamsv.verify.enrolment import voiceprint_of
from streamsv.verify.model import Model
from streamsv.verify.policy import Policy
from streamsv.verify.scorer import Scorer
from streamsv.verify.watchlist import nearest, quantised


def warm_up(model: Model) -> None:
    """Take one block of noise through every stage, as if it were speech."""
    noise = np.random.default_rng(0).bytes(4 * BLOCK * STEP)
    echo = EchoSuppressor()
    echo.add_agent(noise)
    steps = stack(Framer().steps(echo.clean(noise))[:BLOCK])
    rows = analyse(steps.spans)
    foreground(steps.spans)

    extractor = OnlineExtractor(model, Policy())
    extractor.vad.is_speech(normalise_gain(rows))
    extractor.add_speech(steps, rows, normalise_gain(rows), is_sampled=False)
    extractor.decide_handset()
    if model.digits:
        decoder = DigitDecoder(model.digits, "0")
        decoder.hear(steps.samples, has_spoken=True)
        extractor.stats.alignments.append(decoder.alignment())
    add_large_embedding(model, extractor.stats)

    nearest(quantised(model.cohort), quantised(model.cohort[0]))
    if voiceprint := voiceprint_of(model, [extractor.stats]):
        scorer = Scorer(model, Policy(), dict.fromkeys("ab", voiceprint))
        scorer.llrs(scorer.prepare({"": voiceprint}), extractor.stats)
