import math

import pytest
import torch

from modeling_sea import self_enhanced_attention
from modeling_sea.model.self_enhancement import adaptive_gain, attend, constant_gain


def literal(query, key, value, mask, a):
    """Eq. 2-5, a query at a time, with the enhanced weights written out."""
    rows = []
    for q, visible in zip(query, mask, strict=True):
        if not visible.any():
            rows.append(torch.zeros_like(value[0]))
            continue
        exponentials = torch.exp(key[visible] @ q / math.sqrt(len(q)))
        p = exponentials / exponentials.sum()
        enhanced = a * (torch.exp(1 - (max(p) - min(p))) * p + p)
        rows.append(enhanced @ value[visible])
    return torch.stack(rows)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("masked", [False, True])
def test_values_and_gradients_match_the_equations(seed, masked):
    torch.manual_seed(seed)
    inputs = [
        torch.randn(2, 3, n, size, dtype=torch.float64, requires_grad=True)
        for n, size in [(5, 4), (7, 4), (7, 6)]
    ]
    mask = torch.rand(2, 1, 5, 7) > (0.4 if masked else -1)
    if masked:
        mask[0, 0, 0] = False
        mask[0, 0, 1] = torch.arange(7) == 3
    a = 0.6 + 0.2 * seed
    ours = self_enhanced_attention(*inputs, mask if masked else None, suppression=a)
    expected = torch.stack(
        [
            torch.stack([literal(*(x[b, h] for x in inputs), mask[b, 0], a) for h in range(3)])
            for b in range(2)
        ]
    )
    direction = torch.randn_like(ours)
    exactly = {"atol": 1e-12, "rtol": 0}
    torch.testing.assert_close(ours, expected, **exactly)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, direction),
        torch.autograd.grad(expected, inputs, direction),
        **exactly,
    )
    with torch.no_grad():
        torch.testing.assert_close(self_enhanced_attention(*inputs, mask, suppression=a), expected, **exactly)


@pytest.mark.parametrize(
    ("weights", "gain"), [([0.5, 0.3, 0.2], 3.0137527), ([1.0, 0.0, 0.0], 2.0), ([0.25] * 4, math.e + 1)]
)
def test_gain_of_worked_examples(weights, gain):
    assert adaptive_gain(torch.tensor(weights), None).item() == pytest.approx(gain)


def test_constant_gain_scales_ordinary_attention():
    query, key, value = torch.randn(3, 2, 4, 8, generator=torch.Generator().manual_seed(0))
    ordinary = torch.nn.functional.scaled_dot_product_attention(query, key, value)
    torch.testing.assert_close(
        attend(query, key, value, None, constant_gain, 0.5).output, ordinary * (math.e + 1) / 2
    )


def test_softmax_and_gain_stay_in_float32_under_mixed_precision():
    query, key, value = torch.randn(3, 2, 4, 8).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        output, weights, gain = attend(query, key, value, None, adaptive_gain, 1.0)
    assert (output.dtype, weights.dtype, gain.dtype) == (torch.bfloat16, torch.float32, torch.float32)


def test_an_additive_mask_is_refused():
    with pytest.raises(TypeError, match="boolean"):
        self_enhanced_attention(*torch.randn(3, 4, 8), torch.zeros(4, 4))
