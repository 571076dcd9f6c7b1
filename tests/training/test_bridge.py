import pytest
import torch

from modeling_sea.training.sentences.bridge import fitted_bridge, noise_bridge


def test_many_pairs_give_their_own_map_and_noise():
    torch.manual_seed(0)
    matrix, offset, spread = torch.randn(6, 6), torch.randn(6), torch.linspace(0.1, 0.6, 6)
    sentences = torch.randn(5000, 6) + 1
    bridge = fitted_bridge(sentences, offset + sentences @ matrix + spread * torch.randn(5000, 6))
    torch.testing.assert_close(bridge.matrix, matrix, atol=0.05, rtol=0)
    torch.testing.assert_close(bridge.offset, offset, atol=0.1, rtol=0)
    drawn = bridge.cross(sentences[:1], torch.randn(5000, 6))
    torch.testing.assert_close(drawn.std(0), spread, atol=0.03, rtol=0)


def test_with_few_pairs_what_they_never_show_still_crosses_and_is_noisy():
    torch.manual_seed(0)
    sentences = torch.randn(30, 200)
    bridge = fitted_bridge(sentences, 0.5 * sentences + torch.randn(30, 200))
    unseen = torch.linalg.svd(sentences).Vh[-1]
    assert float(unseen @ bridge.matrix @ unseen) == pytest.approx(0.5, abs=0.05)
    assert torch.linalg.svdvals(bridge.scatter).min() > 0.8


def test_pairs_that_are_all_alike_give_a_finite_bridge():
    assert all(part.isfinite().all() for part in fitted_bridge(torch.ones(20, 4), torch.ones(20, 4)))


def test_plain_noise_keeps_a_unit_vector_at_its_length():
    torch.manual_seed(0)
    crossed = noise_bridge(64).cross(torch.eye(1, 64), torch.randn(2000, 64))
    assert float(crossed.square().sum(1).mean()) == pytest.approx(1, abs=0.02)
