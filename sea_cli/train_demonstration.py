"""What `sea train xe` does when it is given no flags."""

import sys
import tempfile
from pathlib import Path

_SETTINGS = {
    "vision_tower": "facebook/dinov2-small",
    "image_size": 70,
    "grid_pooling": 1,
    "d_model": 96,
    "ffn_dim": 192,
    "num_train_epochs": 12,
    "learning_rate": 2e-3,
    "eval_steps": 90,
}
_NEXT = """
That was a demonstration, on generated pictures; its files are gone. For real data:

  sea inspect DATA
  sea train xe --data DATA --output_dir runs/xe                     # a small new model
  sea train xe --data DATA --output_dir runs/xe --model base        # fine-tune on a few photos
  sea train xe --data DATA --output_dir runs/xe --recipe paper      # the paper's model, for a GPU
  sea train scst --data DATA --output_dir runs/scst --model runs/xe
  sea evaluate --data DATA --model runs/scst

`accelerate launch examples/train_xe.py` and `examples/train_scst.py` take the same flags."""


def demonstrate() -> int:
    from accelerate import PartialState
    from accelerate.utils import broadcast_object_list

    from modeling_sea.data.features import Pixels
    from modeling_sea.data.shapes import write_shapes
    from modeling_sea.inference.loading import load_captioner
    from modeling_sea.model.captioning import caption_batch
    from modeling_sea.training.processes import join_processes
    from modeling_sea.training.recipe_files import resolve_settings
    from modeling_sea.training.train import train

    join_processes(resolve_settings("xe", _SETTINGS))
    is_main = PartialState().is_main_process
    with tempfile.TemporaryDirectory(prefix="sea-demonstration-") as own:
        if is_main:
            print("DEMONSTRATION: no flags were given, so this trains on generated shapes.", file=sys.stderr)
            write_shapes(Path(own), {"train": 600, "val": 60})
        (folder,) = broadcast_object_list([Path(own)])
        places = {"data": "shapes.json", "output_dir": "run", "feature_cache_dir": "features"}
        run = train(
            resolve_settings("xe", _SETTINGS | {name: str(folder / path) for name, path in places.items()})
        )
        if not run.finished:
            return 128 + run.stop_signal
        if is_main:
            model, processor = load_captioner(run.folder.path)
            found = caption_batch(model, processor, Pixels(processor).load(run.validation.images[:5]))
            print("Pictures that the model has not trained on:")
            for (caption,), references in zip(found, run.validation.references, strict=False):
                print(f"  drawn: {references[0]:<48} caption: {caption.text}")
            print(_NEXT)
    return 0
