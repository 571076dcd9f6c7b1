"""Averages a run's weights with those that it began from, which keeps much of what each is good at."""

from pathlib import Path

import torch

from modeling_sea.inference.loading import load_captioner
from sea_runtime.files.atomic import staged


@torch.no_grad()
def blend(run: Path, start: Path, share: float, out: Path) -> Path:
    """`share` is that of `start`."""
    if not out.exists():
        (model, processor), (other, _) = map(load_captioner, (run, start))
        for name, weight in model.named_parameters():
            if not name.startswith("tower."):
                weight.lerp_(other.get_parameter(name), share)
        with staged(out) as folder:
            model.save_pretrained(folder, store_tower=False, processor=processor)
    return out
