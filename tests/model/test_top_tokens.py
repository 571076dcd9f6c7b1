"""The first pass in int8 changes no ranking."""

import gc
import weakref

import pytest
import torch

from modeling_sea import SEAForImageCaptioning
from modeling_sea.model.top_tokens import RoughHead
from tests.tiny import SIZES

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_vnni"), reason="needs VNNI")


def assert_ranks_exactly(weight, hidden):
    values, tokens = RoughHead(weight).top(hidden, 5)
    expected = (hidden @ weight.T).log_softmax(-1).topk(5)
    assert torch.equal(tokens, expected.indices)
    torch.testing.assert_close(values, expected.values, atol=0.02, rtol=0)
    torch.testing.assert_close(RoughHead(weight).top(hidden[3:4], 5)[0], values[3:4])


@pytest.mark.parametrize("size", [7, 2048, 6001])
def test_it_gives_the_exact_best_tokens_and_nearly_their_log_probabilities(size):
    torch.manual_seed(0)
    weight, hidden = torch.randn(size, 64) / 3, torch.randn(20, 64)
    weight[:, 0], hidden[:, 0] = -2, 4  # so that any zeros which pad the vocabulary would lead it
    assert_ranks_exactly(weight, hidden)


def test_the_packed_copy_lasts_just_as_long_as_the_weights_stay_the_same():
    torch.manual_seed(0)
    weight, hidden = torch.randn(500, 64) / 3, torch.randn(20, 64)
    assert RoughHead(weight).packed[0] is RoughHead(weight).packed[0]
    weight.data[7] = hidden[0] / 8  # as merging an adapter writes, unseen by torch's count of versions
    assert_ranks_exactly(weight, hidden)
    packed = weakref.ref(RoughHead(weight).packed[0])
    del weight
    gc.collect()
    assert packed() is None


@pytest.mark.parametrize("tied", [False, True])
def test_a_search_through_it_finds_the_same_captions(monkeypatch, tied):
    torch.manual_seed(0)
    config = SEAForImageCaptioning.config_class(**SIZES | {"vocab_size": 3000, "tie_word_embeddings": tied})
    model, calls = SEAForImageCaptioning(config).eval(), []
    features = torch.randn(4, 9, config.feature_size)
    expected = model.generate(image_features=features, max_new_tokens=6)
    monkeypatch.setattr("modeling_sea.model.caption_search.suits_rough_head", lambda _: not calls.append(1))
    assert torch.equal(model.generate(image_features=features, max_new_tokens=6), expected) and calls
