"""Trains and scores a grid's cells."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import gather_object

from modeling_sea.ablation.gain_spread import measure_gains
from modeling_sea.ablation.grid import Cell, Grid
from modeling_sea.ablation.results import Result
from modeling_sea.data.annotations import read_annotations
from modeling_sea.data.atomic_files import write_json
from modeling_sea.data.options import DataOptions
from modeling_sea.inference.loading import load_captioner
from modeling_sea.inference.predictions import write_predictions
from modeling_sea.metrics.scoring import score_captions
from modeling_sea.model.configuration_sea_caption import FORMAT_VERSION, SEACaptionConfig
from modeling_sea.model.errors import SEAError
from modeling_sea.model.vision_tower import find_library
from modeling_sea.training.folder_guards import read_record, require_same_run
from modeling_sea.training.recipe_files import resolve_settings
from modeling_sea.training.run_folder import RunFolder, read_pair
from modeling_sea.training.settings import ARCHITECTURE, Settings
from modeling_sea.training.train import train
from modeling_sea.training.training_data import Split, digest_of, prepare_split, read_training_data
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
        if start := self.grid.start(cell):
            shared = {name: value for name, value in self.overrides.items() if name not in ARCHITECTURE}
            stage, chosen = "scst", cell.variant.settings | shared | {"model": str(start.folder(self.root))}
        else:
            stage, chosen = "xe", self.grid.settings | cell.variant.settings | self.overrides
        own = {"data": self.data, "data_options": self.data_options, "seed": cell.seed}
        defaults = {"recipe": self.grid.recipe, "store_tower": False}
        return resolve_settings(stage, defaults | chosen | own | {"output_dir": str(cell.folder(self.root))})

    def check(self) -> None:
        """Refuse now what would stop a later run, or put an earlier grid's runs in this one's table."""
        towers = set()
        for cell in self.grid.cells:
            try:
                settings = self.settings(cell)
                config, folder = SEACaptionConfig(**settings.architecture), RunFolder(cell.folder(self.root))
                if config.vision_tower and config.vision_tower not in towers and not folder.is_finished:
                    find_library(config.vision_tower).describe(config.image_size, {})
                    towers.add(config.vision_tower)
            except SEAError as error:
                raise SEAError(f"The variant {cell.variant.name!r}: {error}") from error
            if folder.has_learned and (request := folder.path.with_suffix(".json")).is_file():
                recorded = Settings(settings.stage).decisive() | read_record(request)
                require_same_run(folder.path, recorded, self._request(cell))
        _ = self._digests  # reads the data, and so refuses what is wrong with it

    def _request(self, cell: Cell) -> dict[str, Any]:
        """What a run was asked for. Its own record has that as this machine resolved it, less its length."""
        settings = self.settings(cell)
        asked = settings.decisive() | {"model": None, "data": self._digests[0]}
        asked |= {"max_steps": settings.max_steps, "num_train_epochs": settings.num_train_epochs}
        if start := self.grid.start(cell):
            defaults = Settings("xe").decisive()  # left out, since a later release may have more
            request = self._request(start).items()
            asked["starting settings"] = {
                name: value for name, value in request if value != defaults.get(name)
            }
        return asked

    @cached_property
    def _digests(self) -> tuple[str, str]:
        """Of the training data, and of the split that is scored."""
        settings = self.settings(self.grid.cells[0])
        rows = self._rows(settings)
        return read_training_data(settings).digest, digest_of([rows])

    def _result(self, cell: Cell) -> Result | None:
        result = Result.read(cell.folder(self.root), self.split)
        return result if result and result.references == self._digests[1] else None

    def results(self) -> dict[str, list[Result]]:
        """Each variant's, for the seeds that are done."""
        found: dict[str, list[Result]] = {variant.name: [] for variant in self.grid.variants}
        for cell in self.grid.cells:
            found[cell.variant.name] += filter(None, [self._result(cell)])
        return found

    def run(self, cells: Sequence[Cell]) -> int:
        """Returns the signal that stopped a run, or 0."""
        for number, cell in enumerate(cells, 1):
            if self._result(cell):
                continue
            logger.info(f"Run {number} of {len(cells)}: {cell.variant.name}, seed {cell.seed}.")
            folder = RunFolder(cell.folder(self.root))
            AcceleratorState._reset_state()  # or it refuses a run with another precision than the last
            if not folder.is_finished and (signal := self._train(cell)):
                return signal
            self._score(folder, self.settings(cell))
        return 0

    def _train(self, cell: Cell) -> int:
        request = cell.folder(self.root).with_suffix(".json")
        request.parent.mkdir(parents=True, exist_ok=True)
        write_json(request, {"format_version": FORMAT_VERSION} | self._request(cell))
        run = train(self.settings(cell))
        # A signal during the last validation stops no run, but it must stop the grid.
        return max(gather_object([run.stop_signal or run.interruption.signal]))

    def _rows(self, settings: Settings) -> dict[str, list[Any]]:
        annotations = read_annotations(self.data, self.data_options).usable([self.split], settings.skip_bad)
        return annotations.split(self.split).to_dict()

    def _score(self, folder: RunFolder, settings: Settings) -> None:
        processes, rows = PartialState(cpu=settings.use_cpu), self._rows(settings)
        model, processor = load_captioner(folder.path)
        model.to(processes.device)
        assert model.tower is not None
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
                self._digests[1],
                kept,
                {role: each.metrics for role, each in scores.items()},
                dict(zip(ids, scores[kept].cider_per_image, strict=True)),
                measure_gains(model, ((inputs.load([image]), caption.tokens) for image, caption in some)),
            ).write(folder.path, self.split)
        processes.wait_for_everyone()
