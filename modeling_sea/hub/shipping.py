"""Stores a run's model as those in the package are stored."""

from pathlib import Path

from modeling_sea.inference.loading import load_captioner


def round_weights(run: Path, out: Path, demote_repetition: bool = False) -> None:
    """In float16, with the tower only named."""
    model, processor = load_captioner(run)
    model.config.demote_repetition = demote_repetition
    rounded = {name: weight.half() for name, weight in model.state_dict().items()}
    model.save_pretrained(out, store_tower=False, processor=processor, state_dict=rounded)
    for code in out.glob("*.py"):  # it ships inside the package that this code is from
        code.unlink()
