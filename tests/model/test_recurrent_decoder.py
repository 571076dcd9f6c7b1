import math

import pytest
import torch
from torch.testing import assert_close

from modeling_sea import SEACaptionConfig, SEAError
from modeling_sea.model.caption_search import SpecialTokens, beam_search
from tests.tiny import END, PAD, RECURRENT, START, features, tiny_model

every_variant = pytest.mark.parametrize(
    "config", RECURRENT, ids=["static", "attention", "attention with SEA"]
)


def literal_gru(cell, inputs, state):
    from_input = (cell.weight_ih @ inputs + cell.bias_ih).chunk(3)
    from_state = (cell.weight_hh @ state + cell.bias_hh).chunk(3)
    reset, update = (torch.sigmoid(from_input[n] + from_state[n]) for n in (0, 1))
    return (1 - update) * torch.tanh(from_input[2] + reset * from_state[2]) + update * state


def literal_steps(model, cells, words):
    """Yields each step's logits, weights and gain, for one caption and one vector at a time."""
    decoder, config = model.decoder, model.config
    summary = sum(cells) / len(cells)
    state = torch.tanh(decoder.first_state.weight @ summary + decoder.first_state.bias)
    for word in words:
        context, weights, gain = summary, torch.full([len(cells)], 1 / len(cells)), 1.0
        if config.context == "attention":
            v, w, u = (getattr(decoder.attention, name).weight for name in ("score", "query", "key"))
            scores = torch.cat([v @ torch.tanh(w @ state + u @ cell) for cell in cells])
            weights = scores.exp() / scores.exp().sum()
            if config.sea_placement:
                gain = config.sea_suppression * (math.exp(1 - max(weights) + min(weights)) + 1)
            context = gain * sum(weight * cell for weight, cell in zip(weights, cells, strict=True))
        embedded = decoder.embedding.weight[word]
        state = literal_gru(decoder.cell, torch.cat([embedded, context]), state)
        read = torch.tanh(
            decoder.readout.weight @ torch.cat([state, context, embedded]) + decoder.readout.bias
        )
        yield decoder.head.weight @ read, weights, torch.tensor(gain)


@every_variant
@torch.no_grad()
def test_it_matches_a_literal_reading_of_its_equations(config):
    model, images = tiny_model(sea_suppression=0.7, **config), features(2)
    ids = torch.randint(30, (2, 3, 6), generator=torch.Generator().manual_seed(0))
    output = model(image_features=images, decoder_input_ids=ids, output_attentions=True)
    found = output.logits.flatten(0, 1), output.cross_attentions[0][:, 0], output.cross_gains[0][:, 0]
    cells = model.encode(image_features=images)[:, 0]
    for row, words in enumerate(ids.flatten(0, 1)):
        expected = map(torch.stack, zip(*literal_steps(model, cells[row // 3], words), strict=True))
        assert_close([each[row] for each in found], list(expected))


@every_variant
def test_transformers_search_scores_as_the_teacher_forced_pass_does(config):
    model, images = tiny_model(**config), features(3)
    wanted = {"return_dict_in_generate": True, "output_scores": True, "output_attentions": True}
    output = model.generate(image_features=images, num_return_sequences=5, min_new_tokens=10, **wanted)
    ids = output.sequences.unflatten(0, (3, 5))
    logits = model(image_features=images, decoder_input_ids=ids[..., :-1]).logits
    expected = logits.log_softmax(-1).gather(-1, ids[..., 1:, None]).sum((2, 3))
    assert_close(output.sequences_scores, expected.flatten())


@every_variant
def test_padding_a_source_changes_no_result(config):
    decoder, lengths = tiny_model(**config).decoder, [5, 2, 4]
    cells = torch.randn(3, 1, 5, 16, generator=torch.Generator().manual_seed(0))
    mask = torch.arange(5) < torch.tensor(lengths)[:, None]

    def search(state):
        return beam_search(decoder, state, SpecialTokens(START, END, PAD), 3, 3, 6)

    together = search(decoder.start(cells, mask))
    for index, length in enumerate(lengths):
        alone = search(decoder.start(cells[index, None, :, :length]))
        assert_close(together.scores[index], alone.scores[0])
        assert torch.equal(together.tokens[index, :, : alone.tokens.shape[-1]], alone.tokens[0])


@every_variant
def test_every_weight_learns_under_mixed_precision(config):
    model = tiny_model(**config).train()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(image_features=features(), labels=torch.randint(3, 30, (3, 2, 5))).loss
    assert all(gradient.any() for gradient in torch.autograd.grad(loss, list(model.parameters())))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"decoder_type": "recurrent", "context": "static"}, "static context has no attention"),
        ({"decoder_type": "recurrent", "sea_placement": ["decoder_self"]}, "no self-attention"),
        ({"decoder_type": "recurrent", "context": "soft"}, "Choose from: attention, static"),
        ({"context": "static", "sea_placement": []}, "needs decoder_type 'recurrent'"),
    ],
)
def test_settings_that_make_no_sense_are_refused(config, message):
    with pytest.raises(SEAError, match=message):
        SEACaptionConfig(**config)
