import pytest

from modeling_sea.metrics.repetition import repeats_itself


@pytest.mark.parametrize(
    "caption",
    ["a bathroom with a sink and a sink", "a plate of rice and rice", "A a dog", "two men riding two men"],
)
def test_a_repeat_is_found(caption):
    assert repeats_itself(caption)


@pytest.mark.parametrize(
    "caption", ["a man in a hat in a park", "a black dog and a brown dog", "a train on the train tracks", ""]
)
def test_words_that_rightly_come_twice_are_no_repeat(caption):
    assert not repeats_itself(caption)
