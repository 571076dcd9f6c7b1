import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from modeling_sea import SEAError
from tests.tiny import END, RECURRENT, START, features, tiny_model

PLACEMENTS = [
    list(chosen)
    for n in range(4)
    for chosen in itertools.combinations(["cross", "encoder", "decoder_self"], n)
]
every_variant = pytest.mark.parametrize(
    "config",
    [{"sea_placement": p, "decoder_type": kind} for p in PLACEMENTS for kind in ("meshed", "plain")]
    + [
        {"sea_gain": "constant"},
        {"tie_word_embeddings": True},
        {"encoder_layers": 0},
        {"memory_slots": 0, "head_dim": 5},
        *RECURRENT,
        {"decoder_type": "recurrent", "sea_placement": ["cross", "encoder"], "tie_word_embeddings": True},
    ],
    ids=str,
)


def tokens(*shape):
    return torch.randint(3, 30, shape, generator=torch.Generator().manual_seed(1))


@every_variant
def test_no_word_sees_later_words(config):
    model, ids = tiny_model(**config), tokens(3, 2, 8)
    changed = torch.cat([ids[..., :4], ids[..., 4:].flip(0)], -1)
    before, after = (model(image_features=features(), decoder_input_ids=x).logits for x in (ids, changed))
    assert torch.equal(before[:, :, :4], after[:, :, :4])
    assert not torch.allclose(before[:, :, 4:], after[:, :, 4:])


@every_variant
@pytest.mark.parametrize("cache_name", ["cache", "past_key_values"])
def test_cached_decoding_equals_uncached(config, cache_name):
    model, ids = tiny_model(**config), tokens(3, 2, 8)
    first, *rest = ids.split([2, 1, 1, 3, 1], -1)
    with torch.no_grad():
        output = model(image_features=features(), decoder_input_ids=first, use_cache=True)
        steps = [output.logits] + [
            model(decoder_input_ids=x, **{cache_name: output.cache}).logits for x in rest
        ]
    assert_close(torch.cat(steps, 2), model(image_features=features(), decoder_input_ids=ids).logits)


def test_each_placement_changes_the_result():
    found = [
        tiny_model(sea_placement=p)(image_features=features(), labels=tokens(3, 5)).loss.item()
        for p in PLACEMENTS
    ]
    assert len({round(loss, 5) for loss in found}) == len(PLACEMENTS)


@every_variant
def test_captions_that_share_an_image_score_as_if_each_had_its_own(config):
    model, ids = tiny_model(**config), tokens(3, 4, 6)
    shared = model(image_features=features(), decoder_input_ids=ids).logits
    apart = model(
        image_features=features().repeat_interleave(4, 0), decoder_input_ids=ids.flatten(0, 1)
    ).logits
    assert_close(shared.flatten(0, 1), apart)


@every_variant
def test_leaving_padding_out_changes_neither_loss_nor_gradients(config):
    model, labels = tiny_model(**config), tokens(3, 2, 6)
    labels[torch.arange(6) >= torch.tensor([[6, 2], [3, 0], [1, 4]])[..., None]] = -100
    real = (labels.flatten() != -100).nonzero()[:, 0]
    padded = model(image_features=features(), labels=labels)
    packed = model(image_features=features(), labels=labels, real_positions=real)
    assert padded.logits.shape == (3, 2, 6, 30)
    assert_close(packed.logits, padded.logits[labels != -100])
    weights = list(model.parameters())
    assert_close(torch.autograd.grad(packed.loss, weights), torch.autograd.grad(padded.loss, weights))


def test_labels_are_shifted_once_and_the_end_token_counts():
    model, image = tiny_model(), features(1)
    logits = (
        model(image_features=image, decoder_input_ids=torch.tensor([[START, 7, 9]])).logits[0].log_softmax(-1)
    )
    total = -(logits[0, 7] + logits[1, 9] + logits[2, END])
    labels = torch.tensor([[7, 9, END, -100]])
    assert_close(model(image_features=image, labels=labels).loss, total / 3)
    assert_close(model(image_features=image, labels=labels, num_items_in_batch=12).loss, total / 12)


def test_attentions_and_gains_are_given_for_each_caption():
    model, ids = tiny_model(), tokens(3, 2, 4)
    output = model(image_features=features(), decoder_input_ids=ids, output_attentions=True)
    weights, gains = output.cross_attentions[-1], output.cross_gains[-1]
    assert weights.shape == (6, 2 * 2, 4, 5)
    assert_close(gains, torch.exp(1 - weights.amax(-1) + weights.amin(-1)) + 1)
    assert gains.min() >= 2 and gains.max() <= math.e + 1
    alone = model(image_features=features()[1:2], decoder_input_ids=ids[1, 1:], output_attentions=True)
    assert_close(weights[3], alone.cross_attentions[-1][0])
    assert_close(output.logits, model(image_features=features(), decoder_input_ids=ids).logits)


def test_the_position_table_is_frozen_unless_asked():
    assert "decoder.positions" not in dict(tiny_model().named_parameters())
    assert "decoder.positions" in tiny_model().state_dict()
    assert tiny_model(learn_positions=True).decoder.positions.requires_grad


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"image_features": features(), "labels": tokens(3, 11)}, "max_position_embeddings is 10"),
        ({"image_features": features()[..., :7], "labels": tokens(3, 4)}, r"\(images, cells, 12\)"),
        ({"image_features": features(), "labels": tokens(2, 3)}, "2 rows of tokens for 3 images"),
        ({"pixel_values": torch.zeros(1, 3, 8, 8), "labels": tokens(1, 4)}, "no vision tower"),
        ({"image_features": features()}, "call model.generate"),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(SEAError, match=message):
        tiny_model()(**inputs)
