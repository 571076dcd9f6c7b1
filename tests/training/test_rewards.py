import json
import pickle
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modeling_sea.training.rewards import CiderReward, load_reward
from sea_runtime.errors import SEAError

TRAINING = [["a dog runs on grass", "a dog plays"], ["two cats sleep"], ["a red bus stops", "a bus"]]


def pycocoevalcap_cider(documents, captions, references):
    """Its CIDEr-D of each caption against `references`, with frequencies counted in `documents`."""
    cider = pytest.importorskip("pycocoevalcap.cider.cider_scorer")
    scorer = cider.CiderScorer()
    scorer.crefs = [cider.cook_refs(document) for document in documents]
    scorer.compute_doc_freq()
    scores = []
    for caption in captions:
        # It takes the number of documents from this list's length, and scores only its first entry.
        scorer.ctest, scorer.crefs[0] = [cider.cook_test(caption)], cider.cook_refs(references)
        scores += scorer.compute_cider()
    return scores


def groups(words, **sizes):
    return st.lists(st.lists(st.sampled_from(words), max_size=8).map(" ".join), **sizes)


corpora = st.lists(groups("abc", min_size=1, max_size=3), min_size=2, max_size=6)
batches = st.lists(
    st.tuples(groups("abcx", min_size=2, max_size=2), groups("abcx", min_size=1, max_size=3)),
    min_size=1,
    max_size=3,
)


@given(corpora, batches)
def test_camel_is_pycocoevalcaps_cider_with_each_caption_a_document(training, batch):
    captions, references = zip(*batch, strict=True)
    documents = [[caption] for group in training for caption in group]
    rewards = CiderReward(training, "camel")(captions, references, [[True, False]] * len(batch))
    np.testing.assert_allclose(
        rewards, [pycocoevalcap_cider(documents, *image) for image in batch], atol=1e-12
    )


@given(corpora, batches)
def test_eos_ends_references_and_finished_captions_but_not_those_cut_off(training, batch):
    def ended(group):
        return [f"{caption} END" for caption in group]

    captions, references = zip(*batch, strict=True)
    rewards = CiderReward(training)(captions, references, [[True, False]] * len(batch))
    expected = [
        pycocoevalcap_cider(map(ended, training), [f"{finished} END", cut_off], ended(truths))
        for (finished, cut_off), truths in batch
    ]
    np.testing.assert_allclose(rewards, expected, atol=1e-12)


def test_a_dangling_ending_costs_more_under_eos(real_data):
    by_image = defaultdict(list)
    for entry in json.loads((real_data / "coco/karpathy_test_references.json").read_bytes())["annotations"]:
        by_image[entry["image_id"]].append(entry["caption"])
    results = json.loads((real_data / "coco/puret_test_predictions.json").read_bytes())
    references = [by_image[entry["image_id"]] for entry in results]
    captions = [[entry["caption"], entry["caption"] + " with a"] for entry in results]
    eos, camel = (
        CiderReward(references, kind)(captions, references, [[True, True]] * len(results)).mean(axis=0)
        @ [1, -1]
        for kind in ("eos", "camel")
    )
    assert eos >= 1.5 * camel > 0


def test_clean_pays_as_eos_does_but_not_for_a_bad_ending_or_a_repeat():
    training = [["a sink and a mirror"], ["a dog runs"], ["two cats"]]
    batch = [["a sink and a towel", "a sink and a", "a sink and a sink"]], training[:1], [[True] * 3]
    eos, clean = (CiderReward(training, kind)(*batch)[0].tolist() for kind in ("eos", "clean"))
    assert min(eos) > 0 and clean == [eos[0], 0, 0]


@pytest.mark.parametrize("marks", ["..", ". .", ",.", ".,", "!!"])
def test_clean_pays_nothing_for_doubled_punctuation(marks):
    training = [["A dog runs."], ["Two cats."]]
    batch = [["A dog runs.", f"A dog runs{marks}"]], training[:1], [[True] * 2]
    once, doubled = CiderReward(training, "clean")(*batch)[0]
    assert once > 0 == doubled


def test_rewarding_new_words_leaves_the_reward_unchanged():
    reward = CiderReward(TRAINING)
    before = pickle.dumps(reward)
    assert reward([["Zebras graze here today."]], [["zebras graze here today"]], [[True]]) == pytest.approx(
        10
    )
    assert pickle.dumps(reward) == before


def test_the_tokenization_follows_the_training_references():
    reward = load_reward("camel", [["一只狗在奔跑"], ["两个孩子喝水"]])
    assert (reward.kind, reward.tokenization) == ("camel", "unicode")
    assert reward([["一只狗在奔跑。", "喝水"]], [["一只狗在奔跑"]], [[True, True]])[0] == pytest.approx(
        [10, 0]
    )


def test_one_training_image_is_refused_since_every_reward_would_be_zero():
    with pytest.raises(SEAError, match="fewer than two images"):
        CiderReward(TRAINING[:1])


@pytest.mark.parametrize("source", ["{folder}/own_reward.py", "own_reward"])
def test_a_users_function_loads_from_a_file_or_a_module(source, tmp_path, monkeypatch):
    (tmp_path / "own_reward.py").write_text(
        "SCALE = 2\n"
        "def length(captions, references, finished):\n"
        "    return [[SCALE * len(caption) for caption in group] for group in captions]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    reward = load_reward(source.format(folder=tmp_path) + ":length", TRAINING)
    assert reward([["a", "abc"]], [["a"]], [[True, True]]) == [[2, 6]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cider", "Give eos, camel"),
        ("absent.py:reward", "absent.py does not exist"),
        ("absent_package.module:reward", "not installed"),
        ("./rewards:reward", "write file.py:function"),
        ("math:pi", "math has no function 'pi'"),
    ],
)
def test_a_reward_that_is_not_there_is_named(name, message):
    with pytest.raises(SEAError, match=message):
        load_reward(name, TRAINING)
