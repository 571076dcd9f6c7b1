import pytest
import torch
from torch.testing import assert_close

from modeling_sea.model.dropout import Dropout
from tests.tiny import PAD, features, tiny_model


@pytest.mark.parametrize("share", [0.001, 0.1, 0.5, 0.9])
def test_each_activation_is_dropped_independently_at_the_rate_asked(share):
    torch.manual_seed(0)
    inputs = torch.ones(100_001, 7, requires_grad=True)
    output = Dropout(share)(inputs)
    assert_close(output.unique(), torch.tensor([0, 1 / (1 - share)]))
    dropped = (output == 0).float()
    assert_close(dropped.mean(0), torch.full([7], share), atol=4 * (share / 1e5) ** 0.5, rtol=0)
    assert_close(dropped.T.corrcoef(), torch.eye(7), atol=0.03, rtol=0)
    assert_close(torch.autograd.grad(output.sum(), inputs)[0], output)
    assert torch.equal(Dropout(share).eval()(inputs), inputs)


def test_words_and_features_are_dropped_only_in_training():
    model, seen = tiny_model(word_dropout=0.2, feature_dropout=0.4), []
    for module in (model.encoder.projection, model.decoder.embedding):
        module.register_forward_pre_hook(
            lambda module, inputs: seen.append((inputs[0] == PAD).float().mean())
        )
    for training in (True, False):
        model.train(training)(image_features=features(300), decoder_input_ids=torch.full((300, 10), 5))
    assert seen == pytest.approx([0.4, 0.2, 0, 0], abs=0.03)
