import pytest


@pytest.fixture(scope="session")
def stage_flags(tiny_flags, shapes, trained_run):
    """Six steps an epoch, the last of them with one image, and the teacher in the loss."""
    teacher = ["--distillation_weight", "0.1", "--num_beams", "2"]
    scst = [
        "--data",
        str(shapes),
        "--model",
        str(trained_run),
        *["--batch_size", "8", "--learning_rate", "1e-3", "--mixed_precision", "no"],
    ]
    return {"xe": [*tiny_flags, *teacher], "scst": [*scst, *teacher, "--dropout", "0.1"]}


@pytest.fixture(params=["xe", "scst"])
def stage(request):
    return request.param


@pytest.fixture
def flags(stage, stage_flags):
    return stage_flags[stage]
