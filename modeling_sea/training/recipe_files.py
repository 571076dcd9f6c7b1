"""Turns a recipe, and the flags that override it, into settings."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from pydantic import TypeAdapter, ValidationError

from modeling_sea.model.configuration_sea_caption import SEACaptionConfig
from modeling_sea.model.errors import SEAError
from modeling_sea.training.run_folder import RunFolder
from modeling_sea.training.settings import ARCHITECTURE, DROPOUTS, Settings

_SHIPPED = {path.stem: path for path in Path(__file__).with_name("recipes").glob("*.yaml")}
_SECTIONS = ("model", "xe", "scst")
_TYPES = get_type_hints(Settings) | {
    name: SEACaptionConfig.__annotations__.get(name, str) for name in ARCHITECTURE
}
SETTING_NAMES = [name for name in _TYPES if name not in ("stage", "architecture", "recipe_sections")]


def resolve_settings(stage: str, flags: Mapping[str, Any], has_text: bool = False) -> Settings:
    """`flags` holds only what the user gave. A recipe's `model` section describes a new model."""
    model = flags.get("model")
    name = flags.get("recipe") or _usual_recipe(stage, bool(model), has_text or bool(flags.get("text")))
    recipe = _as_the_run_had_it(name, flags.get("output_dir")) or _read_recipe(name)
    values = {**({} if model else recipe["model"]), **recipe[stage], **flags, "recipe": name}
    if (values.pop("needs_model", False) or stage == "scst") and not model:
        purpose = "SCST" if stage == "scst" else f"The recipe {name}"
        raise SEAError(
            f"{purpose} continues a trained model. Give --model: a run's folder, a Hub id or `base`."
        )
    values = {key: _typed(key, value, name) for key, value in values.items()}
    if values.get("dropout") == 0:  # which should mean none of any kind
        values |= {key: 0.0 for key in DROPOUTS if key not in flags}
    architecture = {key: values.pop(key) for key in ARCHITECTURE if key in values}
    if model and architecture:
        raise SEAError(
            f"--{next(iter(architecture))} describes a new model, so it cannot be used with --model."
        )
    if model:
        values["model"] = os.path.normpath(model)
    sections = recipe if name in _SHIPPED else None
    return Settings(stage=stage, architecture=architecture, recipe_sections=sections, **values)


def _usual_recipe(stage: str, continues: bool, has_text: bool) -> str:
    if stage == "xe" and continues:
        return "finetune"
    return "base" if has_text else "small"


def _as_the_run_had_it(name: str, output_dir: str | None) -> dict[str, dict[str, Any]] | None:
    """So that a command still resumes its run after an upgrade has retuned a shipped recipe."""
    if name not in _SHIPPED or not output_dir or not (folder := RunFolder(Path(output_dir))).has_learned:
        return None
    settings = folder.read().get("settings", {})
    return settings.get("recipe_sections") if settings.get("recipe") == name else None


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise SEAError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def _read_recipe(name: str) -> dict[str, dict[str, Any]]:
    path = _SHIPPED.get(name, Path(name))
    if not path.is_file():
        raise SEAError(f"There is no recipe {name!r}. Give {', '.join(sorted(_SHIPPED))} or a YAML file.")
    recipe = read_yaml(path)
    is_sections = isinstance(recipe, dict) and all(isinstance(part, dict | None) for part in recipe.values())
    if not is_sections or recipe.keys() - set(_SECTIONS):
        raise SEAError(f"The recipe {name} must hold settings under these headings: {', '.join(_SECTIONS)}.")
    return {section: recipe.get(section) or {} for section in _SECTIONS}


def _typed(key: str, value: Any, recipe: str) -> Any:
    """YAML reads 5e-6 as text, and `no` as false."""
    if key not in SETTING_NAMES:
        close = difflib.get_close_matches(str(key), _TYPES, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise SEAError(f"The recipe {recipe} has the unknown setting {key!r}.{hint}")
    if key == "mixed_precision" and value is False:
        return "no"
    try:
        return TypeAdapter(_TYPES[key]).validate_python(value)
    except ValidationError as error:
        raise SEAError(f"{key} cannot be {value!r}: {error.errors()[0]['msg'].lower()}.") from error
