"""How much SEA's gain really varies in a trained model."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from modeling_sea.model.captioning import features_of
from modeling_sea.model.modeling_sea_caption import SEAForImageCaptioning
from modeling_sea.model.self_enhancement import Gain


@torch.no_grad()
def measure_gains(
    model: SEAForImageCaptioning, captioned: Iterable[tuple[Mapping[str, Tensor], list[int]]]
) -> dict[str, float]:
    """Over every query of every enhanced head, given one image and its caption's tokens at a time."""
    enhanced: dict[Any, Gain] = {each: each.gain for each in model.modules() if getattr(each, "gain", None)}
    if not enhanced:
        return {}
    seen: dict[Any, list[Tensor]] = defaultdict(list)

    def recording(block: Any) -> Gain:
        def gain(weights: Tensor, mask: Tensor | None) -> Tensor:
            found = enhanced[block](weights, mask)
            seen[block].append(block.suppression * found[0, :, :, 0].cpu())  # (heads, queries)
            return found

        return gain

    try:
        for block in enhanced:
            block.gain = recording(block)
        for image, tokens in captioned:
            model(
                image_features=features_of(model, image), labels=torch.tensor([tokens], device=model.device)
            )
    finally:
        for block, gain in enhanced.items():
            block.gain = gain

    by_head = [torch.cat(rows, dim=1) for rows in seen.values()]
    gains = torch.cat([each.flatten() for each in by_head])
    # The output projection can absorb a head's mean gain. It cannot absorb the rest.
    unabsorbed = torch.cat([(each - each.mean(1, keepdim=True)).flatten() for each in by_head])
    low, high = gains.quantile(torch.tensor([0.05, 0.95])).tolist()
    deviations = {"sd": gains.std().item(), "sd_within_head": unabsorbed.std().item()}
    return {"mean": gains.mean().item(), "low": low, "high": high, **deviations}
