"""How a set of weights came to be, in a form that is fit to publish."""

import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from modeling_sea.evaluation.records import RUN_FILE
from modeling_sea.inference.loading import HUB_ID
from sea_runtime.files.atomic import write_json
from sea_runtime.files.stored_json import stored_json
from sea_runtime.locations import shipped_folder
from sea_runtime.settings.training import Settings, sections

PROVENANCE_FILE = "provenance.json"


@dataclass(frozen=True)
class Stage:
    kind: str  # xe or scst
    data: str
    images: int
    network: str
    step: int
    settings: dict[str, Any]
    sentences: int = 0  # without photos


@dataclass(frozen=True)
class Provenance:
    weights: str  # `weights_fingerprint`
    stages: list[Stage] = field(default_factory=list)
    converted_from: str | None = None
    license: str | None = None
    notes: str | None = None  # the author's own Markdown, such as the credit for the data

    def write(self, folder: Path) -> None:
        write_json(folder / PROVENANCE_FILE, asdict(self))


def read_provenance(folder: Path, weights: str | None) -> Provenance | None:
    """What a folder or run records of these weights, or with None, of its own."""
    for name, parse in ((PROVENANCE_FILE, _from_file), (RUN_FILE, _from_run)):
        if (path := folder / name).is_file():
            with stored_json(path, "Move it away, to publish without it.") as stored:
                if found := parse(stored, weights):
                    return found
    return None


def public_data_name(name: str) -> str:
    return name if HUB_ID.fullmatch(name) else _last_part(name)


def _last_part(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _from_file(stored: dict[str, Any], weights: str | None) -> Provenance | None:
    if weights not in (None, stored["weights"]):
        return None
    return replace(Provenance(**stored), stages=[Stage(**stage) for stage in stored["stages"]])


def _from_run(run: dict[str, Any], weights: str | None) -> Provenance | None:
    settings, best = run["settings"], run["best"]
    if not best or weights not in (None, best["record"]["weights"]):
        return None
    sentences = run["data"].get("sentences", 0)
    shown = {
        name: _last_part(value) if isinstance(value, str) else value
        for names in sections(run["stage"]).values()
        for name in names
        if name in Settings.marked("published")
        and (value := settings.get(name)) is not None
        and (sentences or not name.startswith("text_"))
    }
    data = public_data_name(run["data"]["name"])
    stage = Stage(run["stage"], data, run["data"]["images"], best["network"], best["step"], shown, sentences)
    before = _before(run) or Provenance("")
    stages = [*before.stages, stage] if stage.step else before.stages  # at step 0, the start was never beaten
    return replace(before, weights=best["record"]["weights"], stages=stages, license=None)


def _before(run: dict[str, Any]) -> Provenance | None:
    """Of the model that a run continued, if that is still where it was."""
    model, start = run["settings"]["model"], run["start"]
    if not model or not start:
        return None
    return read_provenance(
        shipped_folder(model) or Path(model), start.get("loaded") or start["record"]["weights"]
    )
