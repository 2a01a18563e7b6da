import numpy as np
import pytest

from streamsv.errors import InputError
from streamsv.features.spectrum import ROW
from streamsv.models.bundle import Bundle
from streamsv.models.tdnn import Tdnn
from streamsv.training.augment import ChannelSimulator
from streamsv.training.examples import VoicePairs
from tests.support.speech import VOICES, speech


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs torch")


@pytest.mark.parametrize("front", [[], [(16, 48), (32, 24), (32, 24), (16, 12)]])
def test_the_streaming_kernel_computes_what_torch_trained(torch, front):
    from streamsv.training.trainable import TrainableTdnn

    torch.manual_seed(0)
    network, rows = TrainableTdnn(32, (1, 2, 3), 48, 5, front), torch.randn(8, 60, ROW) + 1
    network.fit_input(rows.flatten(0, 1))
    for _ in range(30):  # so that the normalisations have statistics to fold in
        network.project(network.wide(rows))
    expected = network.eval().project(network.wide(rows))[0].detach().numpy()
    exported = Bundle({}).replacing(encoder=network.export()).part("encoder", Tdnn)
    history = exported.no_history()
    pooled = sum(exported.pool(piece, history) for piece in np.split(rows[0].numpy(), [1, 3, 21, 39]))
    np.testing.assert_allclose(exported.project(pooled[None])[0], expected, atol=2e-3)


def test_training_resumes_from_its_checkpoint(torch, tmp_path):
    from streamsv.training.networks import before_decay, train_encoder, train_gate

    pairs, checkpoint = VoicePairs([speech(voice) for voice in VOICES], ChannelSimulator()), tmp_path / "gate.pt"
    first = train_gate(pairs, 0.02, checkpoint)
    assert np.array_equal(train_gate(pairs, 0.02, checkpoint).top, first.top)
    step, seconds, _ = torch.load(checkpoint)
    assert torch.load(before_decay(checkpoint))[0] <= step
    further = train_gate(pairs, (seconds + 0.5) / 60, checkpoint)
    assert torch.load(checkpoint)[0] > step
    assert 0.8 < np.corrcoef(further.top.ravel(), first.top.ravel())[0, 1] < 1
    with pytest.raises(InputError, match="from another list"):
        train_encoder(pairs, 1, checkpoint)
