import pytest
import torch

from benchmarks import gpu, stepping
from benchmarks.timing import Row, time_in_turn

pytestmark = pytest.mark.slow

SMALL = {"d_model": 16, "ffn_dim": 16, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.0}


def test_a_row_is_judged_by_its_median_ratio():
    assert Row("", "", [1, 1, 9], [2, 3, 9], at_least=2).holds
    assert not Row("", "", [1, 2, 9], [2, 3, 9], at_least=2).holds
    assert Row("", "", [2, 2, 9], [1, 1, 1], at_most=2).holds
    assert (
        str(Row("a", "b", [3, 3], [1, 1], at_most=2)) == "| a | b | 3 / 1 | 3× the time (3 to 3) | ≤ 2 | NO |"
    )


def test_sides_take_turns_after_a_warm_up():
    calls = []
    time_in_turn({name: lambda name=name: calls.append(name) for name in "ab"}, rounds=2)
    assert "".join(calls) == "ababba"


def test_the_unshared_baseline_takes_the_same_step(tmp_path):
    moments = []
    for change in (dict, stepping.one_image_per_caption):
        captioner = stepping.paper_model(**SMALL)
        run = stepping.make_run(
            "xe",
            captioner,
            [""] * 2,
            stepping.RandomFeatures(),
            tmp_path,
            use_cpu=True,
            mixed_precision="no",
            **stepping.NO_TEACHER,
        )
        stepping.xe_step(run, change)()
        moments.append(torch.cat([state["exp_avg"].flatten() for state in run.optimizer.state.values()]))
    assert moments[0].norm() > 0
    assert (moments[0] - moments[1]).norm() / moments[0].norm() == pytest.approx(0, abs=1e-5)


def test_the_scst_step_runs_on_features_alone(tmp_path):
    captioner, features = stepping.paper_model(**SMALL), stepping.RandomFeatures()
    run = stepping.make_run("scst", captioner, [""] * 2, features, tmp_path, batch_size=2)
    stepping.scst_step(run)()
    assert run.progress.step == 1


def test_the_gpu_benchmark_runs_at_a_small_size_on_any_device(tiny_tower, tmp_path):
    rows = list(
        gpu.measure(tmp_path, SMALL | {"vision_tower": str(tiny_tower)}, images=2, budget=0, batch_size=2)
    )
    assert len(rows) == 8 and all(float(result.split()[0]) > 0 for _, result, *_ in rows)
