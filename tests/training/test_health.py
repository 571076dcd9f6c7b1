import numpy as np
import pytest

from modeling_sea.model.captioning import Caption
from modeling_sea.training.scst.health import Health

WELL = ["a dog runs on the grass", "a brown dog runs fast"]


def report(health, texts=WELL, rewards=(1.0, 0.5), finished=True):
    health.add([[Caption(text, [], finished) for text in texts]] * 60, np.array([rewards] * 60))
    return health.report()


def test_a_healthy_run_gets_figures_and_no_warning(caplog):
    expected = {"reward": 0.75, "length": 5.5, "truncated": 0, "bad_endings": 0, "same_reward": 0}
    assert report(Health("eos", "beam")) == expected
    assert not caplog.records


@pytest.mark.parametrize(
    ("sickness", "warning"),
    [
        ({"texts": ["a dog runs with a", WELL[0]]}, '50% of captions end like "... with a"'),
        ({"finished": False}, "100% of captions reach the length limit"),
        ({"rewards": (1.0, 1.0)}, "teach nothing"),
        ({"texts": ["dog", "a dog"]}, "from 5.5 words to 1.5"),
        ({"rewards": (0.2, 0.0)}, "fallen from 0.75 to 0.1"),
    ],
)
def test_each_sickness_is_named_once(sickness, warning, caplog):
    health = Health("eos", "beam")
    for each in ({}, sickness, sickness):
        report(health, **each)
    (only,) = caplog.messages
    assert warning in only


@pytest.mark.parametrize(("reward", "search"), [("eos", "sample"), ("camel", "beam")])
def test_advice_names_only_settings_that_the_run_lacks(reward, search, caplog):
    report(Health(reward, search), texts=["a dog with a"] * 2, rewards=(1.0, 1.0))
    assert ("`reward='eos'`" in caplog.text) == (reward != "eos")
    assert ("`search='beam'`" in caplog.text) == (search != "beam")


def test_bad_endings_are_judged_beside_the_references_own(caplog):
    report(Health("eos", "beam", usual_bad_endings=0.4), texts=["a road with trees beside", WELL[0]])
    assert not caplog.records
