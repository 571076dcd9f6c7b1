"""Trains and scores a grid's cells."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.state import AcceleratorState

from modeling_sea.ablation.gain_spread import measure_gains
from modeling_sea.ablation.grid import Cell, Grid
from modeling_sea.ablation.results import Result
from modeling_sea.data.annotations import read_annotations
from modeling_sea.data.options import DataOptions
from modeling_sea.inference.loading import load_captioner
from modeling_sea.inference.predictions import write_predictions
from modeling_sea.metrics.scoring import score_captions
from modeling_sea.model.configuration_sea_caption import SEACaptionConfig
from modeling_sea.model.errors import SEAError
from modeling_sea.training.recipe_files import resolve_settings
from modeling_sea.training.run_folder import RunFolder, read_pair
from modeling_sea.training.settings import Settings
from modeling_sea.training.train import train
from modeling_sea.training.training_data import Split, prepare_split, read_training_data
from modeling_sea.training.validation import Validation

logger = logging.getLogger(__name__)

_GAIN_IMAGES = 200


@dataclass(frozen=True)
class Experiment:
    grid: Grid
    data: str
    data_options: DataOptions
    root: Path
    split: str
    overrides: dict[str, Any]  # of every run
    meteor: bool = False
    spice: bool = False

    def settings(self, cell: Cell) -> Settings:
        variant = cell.variant
        if variant.scst_from:
            start = Cell(self.grid.variant(variant.scst_from), cell.seed).folder(self.root)
            stage, chosen = "scst", variant.settings | {"model": str(start)}
        else:
            stage, chosen = "xe", self.grid.settings | variant.settings
        own = {
            "data": self.data,
            "data_options": self.data_options,
            "output_dir": str(cell.folder(self.root)),
        }
        defaults = {"recipe": self.grid.recipe, "store_tower": False}
        return resolve_settings(stage, defaults | chosen | self.overrides | own | {"seed": cell.seed})

    def check(self) -> None:
        """Refuse now what would stop a later run, or put an earlier grid's runs in this one's table."""
        digest = None
        for cell in self.grid.cells:
            try:
                settings = self.settings(cell)
                SEACaptionConfig(**settings.architecture)
            except SEAError as error:
                raise SEAError(f"The variant {cell.variant.name!r}: {error}") from error
            if digest is None:
                digest = read_training_data(settings).digest
                self._rows(settings)
            # These depend on the machine, which a finished run no longer needs.
            decisive = {n: v for n, v in settings.decisive().items() if n not in ("mixed_precision", "model")}
            folder = RunFolder(cell.folder(self.root))
            folder.check_settings(decisive | {"data": digest})

    def results(self) -> dict[str, list[Result]]:
        """Each variant's, for the seeds that are done."""
        found: dict[str, list[Result]] = {variant.name: [] for variant in self.grid.variants}
        for cell in self.grid.cells:
            found[cell.variant.name] += filter(None, [Result.read(cell.folder(self.root), self.split)])
        return found

    def run(self, cells: Sequence[Cell]) -> int:
        """Returns the signal that stopped a run, or 0."""
        for number, cell in enumerate(cells, 1):
            folder, settings = RunFolder(cell.folder(self.root)), self.settings(cell)
            if Result.read(folder.path, self.split):
                continue
            logger.info(f"Run {number} of {len(cells)}: {cell.variant.name}, seed {cell.seed}.")
            if cell.variant.scst_from and not RunFolder(Path(str(settings.model))).is_finished:
                raise SEAError(f"{settings.model} has not finished, so SCST cannot start from it yet.")
            AcceleratorState._reset_state()  # or it refuses a run with another precision than the last
            if not folder.is_finished and not (run := train(settings)).finished:
                return run.stop_signal
            self._score(folder, settings)
        return 0

    def _rows(self, settings: Settings) -> dict[str, list[Any]]:
        annotations = read_annotations(self.data, self.data_options).usable([self.split], settings.skip_bad)
        return annotations.split(self.split).to_dict()

    def _score(self, folder: RunFolder, settings: Settings) -> None:
        processes, rows = PartialState(cpu=settings.use_cpu), self._rows(settings)
        model, processor = load_captioner(folder.path)
        assert model.to(processes.device).tower
        split, inputs = prepare_split(
            Split(rows["image"], rows["captions"]), model.tower, processor, settings
        )
        names = dict(zip(rows["image"], rows["image_id"], strict=True))
        ids, kept = [names[image] for image in split.images], folder.read()["best"]["network"]
        validation = Validation(*split, inputs, processor, settings)
        networks = read_pair(folder.path, model) or {kept: model}
        captions = {role: validation.caption(network) for role, network in networks.items()}

        if processes.is_main_process:
            (folder.path / self.split).mkdir(exist_ok=True)
            options: Any = {"tokenization": settings.tokenization, "meteor": self.meteor, "spice": self.spice}
            scores = {}
            for role, found in captions.items():
                texts = [caption.text for caption in found]
                write_predictions(folder.path / self.split / f"{role}.json", ids, texts)
                scores[role] = score_captions(texts, split.captions, **options)
            for note in scores[kept].notes:
                logger.warning(note)
            some = zip(split.images[:_GAIN_IMAGES], captions[kept], strict=False)
            Result(
                kept,
                {role: each.metrics for role, each in scores.items()},
                dict(zip(ids, scores[kept].cider_per_image, strict=True)),
                measure_gains(model, ((inputs.load([image]), caption.tokens) for image, caption in some)),
            ).write(folder.path, self.split)
        processes.wait_for_everyone()
