import math

import pytest
import torch

from modeling_sea.training import losses
from modeling_sea.training.optimization import rate_factor
from modeling_sea.training.scst.rollout import Rollout, rollout_losses
from modeling_sea.training.settings import resolve_settings
from modeling_sea.training.teacher import MeanTeacher, twin
from tests.tiny import END, PAD, START, features, tiny_model

LOGITS = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]]).log()


def test_cross_entropy_sums_over_real_tokens():
    assert losses.cross_entropy(LOGITS, torch.tensor([0, 1, -100])).item() == pytest.approx(
        -math.log(0.5 * 0.8)
    )


def test_label_smoothing_spreads_a_share_over_the_vocabulary():
    expected = -(0.7 * math.log(0.5) + 0.1 * math.log(0.5 * 0.25 * 0.25))
    assert losses.cross_entropy(LOGITS[:1], torch.tensor([0]), 0.3).item() == pytest.approx(expected)


def test_distillation_averages_logits_and_sums_probabilities():
    assert losses.distillation(torch.tensor([[1.0, 2.0]]), torch.tensor([[0.0, 5.0]])).tolist() == [
        (1 + 9) / 2
    ]
    assert losses.distillation(LOGITS[:1], LOGITS[1:2], "probs").item() == pytest.approx(
        0.4**2 + 0.55**2 + 0.15**2
    )


def test_self_critical_loss_of_a_worked_case():
    log_probabilities = torch.tensor([[[-1.0, -2.0, -9.0], [-3.0, -3.0, -6.0]]], requires_grad=True)
    real = torch.tensor([[[True, True, False], [True, True, True]]])
    loss = losses.self_critical(log_probabilities, real, torch.tensor([[3.0, 1.0]]))
    assert loss.item() == -(1 * -1.5 + -1 * -4.0)
    loss.backward()
    assert log_probabilities.grad.flatten().tolist() == pytest.approx(
        [-1 / 2, -1 / 2, 0, 1 / 3, 1 / 3, 1 / 3]
    )


def test_a_rollouts_losses_equal_a_caption_by_caption_reading():
    student, other, images = tiny_model(0), tiny_model(1), features(2)
    captions = [[[5, 6, END], [7, END]], [[END], [8, 9, 4]]]  # the last was cut off
    rewards = torch.tensor([[2.0, 1.0], [0.0, 4.0]])
    tokens = torch.tensor([[row + [PAD] * (3 - len(row)) for row in rows] for rows in captions])
    rollout = Rollout({"image_features": images}, tokens, tokens != PAD, [], rewards.numpy())
    policy, gap = rollout_losses(student, MeanTeacher(student, other, 0.9, False), rollout, START, "logits")

    def logits(model, image, row):
        return model(
            image_features=images[image][None], decoder_input_ids=torch.tensor([[START, *row[:-1]]])
        ).logits[0]

    expected_policy = expected_gap = 0
    for image, rows in enumerate(captions):
        for row, reward in zip(rows, rewards[image], strict=True):
            mean = logits(student, image, row).log_softmax(-1)[range(len(row)), row].mean()
            expected_policy -= (reward - rewards[image].mean()) * mean
        expected_gap += (
            (logits(student, image, rows[0]) - logits(other, image, rows[0])).square().mean(-1).sum()
        )
    torch.testing.assert_close((policy, gap), (expected_policy, expected_gap))


@pytest.mark.parametrize(
    ("warmup", "step", "expected"), [(False, 0, 1.2), (True, 0, 2.8), (True, 8, 2.0), (True, 990, 1.2)]
)
def test_the_teacher_moves_toward_the_student(warmup, step, expected):
    student = tiny_model()
    teacher = MeanTeacher(student, twin(student), 0.9, warmup)
    for network, value in ((student, 3.0), (teacher.model, 1.0)):
        for weight in network.parameters():
            weight.data.fill_(value)
    teacher.update(step)
    assert torch.cat([weight.flatten() for weight in teacher.model.parameters()]).unique().tolist() == [
        pytest.approx(expected)
    ]
    assert not teacher.model.training and all(weight.requires_grad for weight in student.parameters())


@pytest.mark.parametrize("step", [1, 500, 10_000, 10_001, 80_000])
def test_the_paper_recipe_follows_the_papers_schedule(step):
    paper = resolve_settings("xe", {"recipe": "paper"})
    rate = paper.learning_rate * rate_factor(paper.lr_scheduler_type, paper.warmup_steps, 10**6, step - 1)
    assert rate == pytest.approx(512**-0.5 * min(step**-0.5, step * 10_000**-1.5))
    assert paper.max_grad_norm == 0


def test_decaying_schedules_waste_no_step():
    assert [rate_factor("linear", 2, 6, done) for done in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert [rate_factor("cosine", 0, 2, done) for done in range(2)] == pytest.approx([1, 0.5])


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_written_out_gradient_is_torchs(smoothing):
    logits = torch.randn(6, 9, generator=torch.Generator().manual_seed(0)).mul(4).requires_grad_()
    labels = torch.tensor([3, -100, 0, 8, 3, -100])
    found = 0.3 * losses.cross_entropy(logits, labels, smoothing)
    expected = 0.3 * torch.nn.functional.cross_entropy(
        logits, labels, reduction="sum", label_smoothing=smoothing
    )
    torch.testing.assert_close(*((each, torch.autograd.grad(each, logits)) for each in (found, expected)))
