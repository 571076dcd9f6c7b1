import pytest
import torch
from torch.testing import assert_close
from transformers import GenerationConfig, GenerationMixin

from modeling_sea import SEAError
from modeling_sea.inference.loading import load_captioner
from modeling_sea.model.caption_search import (
    SpecialTokens,
    beam_search,
    real_tokens,
    sample,
)
from modeling_sea.model.linear import linear
from modeling_sea.model.top_tokens import top_log_probabilities
from tests.tiny import END, PAD, RECURRENT, START, features, tiny_model

SPECIAL = SpecialTokens(START, END, PAD)
STOCK = {"repetition_penalty": 1.0}  # changes nothing, but our search does not take it


def talkative(seed=0, **config):
    """Its captions end at many different lengths, and some never do."""
    model = tiny_model(seed, vocab_size=12, **config)
    with torch.no_grad():
        model.decoder.head.weight.mul_(3)
    return model


def next_log_probabilities(model, image, prefix):
    ids = torch.tensor([[START, *prefix]])
    return model(image_features=image[None], decoder_input_ids=ids).logits[0, -1].log_softmax(-1).tolist()


@torch.no_grad()
def literal_beam_search(model, image, beams, steps):
    beam = [(0.0, [])]
    for _ in range(steps):
        candidates = [(score, words) for score, words in beam if END in words]
        for score, words in beam:
            if END not in words:
                following = enumerate(next_log_probabilities(model, image, words))
                candidates += [(score + value, [*words, token]) for token, value in following]
        beam = sorted(candidates, reverse=True)[:beams]
    return beam


@pytest.mark.parametrize(("beams", "returned"), [(1, 1), (3, 1), (4, 4), (15, 15)])
@pytest.mark.parametrize("config", [{}, *RECURRENT], ids=str)
def test_beam_search_matches_a_literal_one(beams, returned, config):
    lengths = set()
    for seed in range(3):
        model, images = talkative(seed, **config), features(4, seed)
        state = model.decoder.start(model.encode(image_features=images))
        found = beam_search(model.decoder, state, SPECIAL, beams, returned, 6)
        for image, rows, scores in zip(images, found.tokens.tolist(), found.scores.tolist(), strict=True):
            expected = literal_beam_search(model, image, beams, 6)[:returned]
            assert rows == [words + [PAD] * (len(rows[0]) - len(words)) for _, words in expected]
            assert scores == pytest.approx([score for score, _ in expected], abs=1e-4)
            lengths |= {len(words) if END in words else "cut off" for _, words in expected}
    assert len(lengths) > 1, "the cases should end in different ways"


@pytest.mark.parametrize("size", [7, 1280, 4000, 49408])
def test_the_quick_top_k_equals_the_plain_one(size):
    logits = torch.randn(3, 2, size, generator=torch.Generator().manual_seed(0)) * 5
    logits[0, 0, -2:] += 30  # beyond the last whole block
    logits[1, 0, :5] += 30  # all in one block
    expected = logits.log_softmax(-1).topk(5)
    values, tokens = top_log_probabilities(logits, 5)
    assert torch.equal(tokens, expected.indices)
    assert_close(values, expected.values)


@pytest.mark.parametrize("shape", [(3, 8), (80, 8), (3, 20, 8), (300, 8)])
@pytest.mark.parametrize("bias", [None, torch.arange(128.0)])
def test_the_quick_linear_layer_equals_the_plain_one(shape, bias):
    inputs, weight = torch.randn(shape), torch.randn(128, 8)
    strided = torch.randn(*shape, 2)[..., 0], torch.randn(8, 128).T
    with torch.no_grad():
        for each in ((inputs, weight), strided, (inputs[:0], weight)):
            assert_close(linear(*each, bias), torch.nn.functional.linear(*each, bias))


def test_search_compares_float32_logits_under_mixed_precision():
    model = tiny_model()
    with torch.autocast("cpu", torch.bfloat16):
        state = model.decoder.start(model.encode(image_features=features()))
        assert model.decoder.next_logits(torch.full((3, 1), START), state).dtype == torch.float32


def test_samples_follow_the_model_and_carry_their_scores():
    model, image = talkative(), features(1)
    torch.manual_seed(0)
    found = sample(model.decoder, model.decoder.start(model.encode(image_features=image)), SPECIAL, 4000, 3)
    shares = found.tokens[0, :, 0].bincount(minlength=12) / 4000
    assert_close(shares, torch.tensor(next_log_probabilities(model, image[0], [])).exp(), atol=0.03, rtol=0)
    assert (found.scores.diff() <= 0).all()
    for words, score in zip(found.tokens[0, ::500].tolist(), found.scores[0, ::500], strict=True):
        words = words[: words.index(END) + 1] if END in words else words
        expected = sum(
            next_log_probabilities(model, image[0], words[:n])[word] for n, word in enumerate(words)
        )
        assert score.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("config", [{}, *RECURRENT], ids=str)
def test_samples_keep_their_images_as_others_finish(config):
    model, images = tiny_model(vocab_size=4, **config), features(12)
    model.decoder.head.weight.data.mul_(0.3)  # so that any word may be the last
    state = model.decoder.start(model.encode(image_features=images))
    torch.manual_seed(0)
    found = sample(model.decoder, state, SPECIAL, 2, 10)
    assert state.images < 12, "some images should have been dropped"
    labels = found.tokens.masked_fill(~real_tokens(found.tokens, END), -100)
    logits = model(image_features=images, labels=labels).logits
    losses = torch.nn.functional.cross_entropy(logits.movedim(-1, 1), labels, reduction="none")
    assert_close(found.scores, -losses.sum(-1))


@pytest.mark.parametrize(
    "config", [{"decoder_type": "meshed"}, {"decoder_type": "plain"}, *RECURRENT], ids=str
)
@pytest.mark.parametrize(
    "options", [{"num_beams": 1}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True}]
)
def test_transformers_loop_gives_the_same_with_and_without_the_cache(config, options):
    model = talkative(**{"sea_placement": ["cross", "decoder_self"]} | config)
    results = []
    for use_cache in (True, False):
        torch.manual_seed(0)
        results.append(model.generate(image_features=features(6), use_cache=use_cache, **options, **STOCK))
    assert torch.equal(*results)
    assert len(results[0].unique(dim=0)) > 1


@pytest.mark.parametrize("beams", [1, 5])
def test_the_two_searches_agree_at_the_saved_settings(beams, trained_run, shapes):
    model, processor = load_captioner(trained_run)
    pixels = processor(sorted(shapes.parent.glob("val_*.png"))).pixel_values
    ours = model.generate(pixels, num_beams=beams)
    assert torch.equal(ours, model.generate(pixels, num_beams=beams, **STOCK))
    assert (ours[:, 0] == START).all() and len(ours.unique(dim=0)) > 1


def test_padding_follows_the_end_token_in_both_searches():
    for options in ({}, STOCK):
        rows = talkative(1).generate(image_features=features(8), num_return_sequences=5, **options).tolist()
        tails = [token for row in rows if END in row for token in row[row.index(END) + 1 :]]
        assert set(tails) == {PAD}


def test_only_unusual_options_reach_transformers(monkeypatch):
    monkeypatch.setattr(GenerationMixin, "generate", lambda *args, **kwargs: "stock")
    model = talkative(pad_token_id=END)
    for options in (
        {},
        {"num_beams": 1, "do_sample": False},
        {"generation_config": GenerationConfig(max_new_tokens=3)},
    ):
        assert isinstance(model.generate(image_features=features(), **options), torch.Tensor)
    for options in (
        {"length_penalty": 1.0},
        {"do_sample": True},
        {"min_new_tokens": 2},
        {"logits_processor": []},
    ):
        assert model.generate(image_features=features(), **options) == "stock"
    model.generation_config.no_repeat_ngram_size = 2
    assert model.generate(image_features=features()) == "stock"


def test_transformers_loop_holds_each_images_keys_once():
    model, seen = talkative(), []
    attention = model.decoder.layers[0].cross_attention
    attention.register_forward_pre_hook(lambda module, inputs: seen.append(len(inputs[1])))
    projections = []
    attention.key.register_forward_hook(lambda *args: projections.append(1))
    model.generate(image_features=features(3), num_beams=4, min_new_tokens=4)
    assert set(seen) == {3} and len(seen) >= 4 and len(projections) == 1


@pytest.mark.parametrize("search", [{}, STOCK])
@pytest.mark.parametrize(
    ("options", "length"),
    [({}, 11), ({"max_new_tokens": 4}, 5), ({"max_length": 4}, 4), ({"max_new_tokens": 99}, 11)],
)
def test_length_is_set_by_the_options_and_capped_by_the_model(search, options, length):
    never = 999
    assert tiny_model().generate(
        image_features=features(), eos_token_id=never, **options, **search
    ).shape == (3, length)


@pytest.mark.parametrize("prompt", [[5, 6], [START, 5, 6]])
def test_a_prompt_is_continued(prompt):
    model, image = talkative(), features(1)
    (row,) = model.generate(
        image_features=image, decoder_input_ids=torch.tensor([prompt]), num_beams=1, max_new_tokens=1
    )
    following = torch.tensor(next_log_probabilities(model, image[0], [5, 6])).argmax()
    assert row.tolist() == [START, 5, 6, following]


def test_transformers_outputs_include_scores_and_attentions():
    wanted = {"return_dict_in_generate": True, "output_scores": True, "output_attentions": True}
    output = talkative().generate(image_features=features(2), num_beams=3, **wanted)
    assert output.sequences_scores.shape == (2,)
    assert output.cross_attentions[0][0].shape == (6, 4, 1, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt_lookup_num_tokens": 2}, "Assisted"),
        ({"assistant_model": object()}, "Assisted"),
        ({"num_beams": 2, "num_return_sequences": 3}, "num_return_sequences"),
        ({"decoder_input_ids": torch.full((3, 10), 5)}, "no room"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(SEAError, match=message):
        tiny_model().generate(image_features=features(), **options)


def test_a_misspelled_option_is_not_ignored():
    with pytest.raises(ValueError, match="num_beam"):
        tiny_model().generate(image_features=features(), num_beam=2)
