"""What each library of vision models provides, and the downloads that they share."""

import difflib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError
from torch import Tensor, nn

from .errors import SEAError

Architecture = dict[str, Any]  # JSON: image_size, mean and std, and what the library builds from
HubOptions = dict[str, Any]  # cache_dir, token, local_files_only, force_download and revision


class TowerLibrary(ABC):
    package: str  # as pip knows it

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def describe(self, image_size: int | None, hub: HubOptions) -> Architecture:
        """All that `build` and the processor need to know."""

    @abstractmethod
    def build(self, architecture: Architecture) -> nn.Module:
        """The network with random weights, with no download."""

    @abstractmethod
    def weight_files(self, hub: HubOptions) -> list[Path]:
        """Fetch the pretrained weights. Empty if the name asks for none."""

    @abstractmethod
    def load(self, architecture: Architecture, files: list[Path]) -> nn.Module:
        """The network with the weights of `files`, in float32."""

    @staticmethod
    @abstractmethod
    def run(network: nn.Module, pixel_values: Tensor) -> Tensor:
        """(images, channels, height, width), or (images, tokens, channels) with the grid's last."""

    @property
    @abstractmethod
    def is_local(self) -> bool:
        """Whether the weights are a file that other machines could not fetch."""

    @property
    @abstractmethod
    def repository(self) -> str:
        """Where the Hub holds the weights, unless they are local."""

    def name_without_folders(self) -> str:
        """For weights that are not from the Hub: a name that says nothing of this machine."""
        return self.name

    def download(self, repository: str, names: Sequence[str], hub: HubOptions) -> Path:
        """The first of these files that the repository holds."""
        for name in names:
            try:
                return Path(hf_hub_download(repository, name, **hub))
            except EntryNotFoundError:  # also raised offline, for a file that is not cached
                continue
            except (HfHubHTTPError, HFValidationError):
                break
        raise SEAError(
            f"Cannot get {names[0]} of the tower {self.name!r} from the Hub repository {repository}. "
            "Check the spelling, the network and your access. A tower is named open_clip:MODEL/TAG, "
            "timm:MODEL, or by a Transformers id or folder."
        )

    def require(self, module: str) -> ModuleType:
        # Through importlib, or remote code would demand every library whichever tower it uses.
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
            raise ImportError(f"The tower {self.name!r} needs {module}: pip install {self.package}") from None

    def unknown(self, kind: str, given: str, known: Iterable[str]) -> SEAError:
        close = difflib.get_close_matches(given, list(known), n=3, cutoff=0.3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        return SEAError(f"Unknown tower {self.name!r}: there is no {kind} {given!r}.{hint}")
