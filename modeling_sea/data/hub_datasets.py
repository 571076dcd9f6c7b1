"""Datasets on the Hugging Face Hub."""

import os
import re
from pathlib import Path

import datasets
from huggingface_hub import HfApi
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from modeling_sea.model.errors import SEAError

_PREFIX = "hf://datasets/"


def hub_id(text: str) -> str | None:
    """The dataset that a name which is no file could mean. `data/typo` is a path if `data` is a folder."""
    if text.startswith(_PREFIX):
        return text.removeprefix(_PREFIX)
    found = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", text)
    return text if found and not os.path.exists(found[1]) else None


def load_from_hub(name: str, config: str | None) -> datasets.DatasetDict:
    _check_exists(name)
    try:
        return datasets.load_dataset(name, config)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        cause = " ".join(str(error).split())[:400]
        advice = "\nChoose a configuration with --dataset_config." if "config" in cause.lower() else ""
        raise SEAError(f"The Hub dataset {name} cannot be loaded: {cause}{advice}") from None


def _check_exists(name: str) -> None:
    """One short request, as `load_dataset` retries for long, and the name may be a mistyped path."""
    try:
        HfApi().dataset_info(name, timeout=5)
    except GatedRepoError:
        raise SEAError(
            f"The Hub dataset {name} is gated. Accept its terms, and run `hf auth login`."
        ) from None
    except RepositoryNotFoundError:
        raise SEAError(
            f"{name}: no such file or folder, and no such dataset on the Hub (if private: `hf auth login`)."
        ) from None
    except Exception:  # offline; the error's type depends on the HTTP library
        if not _is_cached(name):
            raise SEAError(f"{name}: no such file or folder, and the Hub cannot be reached.") from None


def _is_cached(name: str) -> bool:
    owner, _, dataset = name.rpartition("/")
    folder = f"{owner}___{datasets.naming.camelcase_to_snakecase(dataset)}"
    return (Path(datasets.config.HF_DATASETS_CACHE) / folder).is_dir()
