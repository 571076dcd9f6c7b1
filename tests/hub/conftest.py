import shutil

import pytest
from huggingface_hub import constants, hf_api
from transformers.utils import hub as transformers_hub

from sea_cli.main import main
from tests.hub.stand_in import TOKEN, StandInHub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in Hub that this process and its children use, with an empty cache and only its token."""
    server, home = StandInHub(), tmp_path / "hf_home"
    settings = {
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_STORED_TOKENS_PATH": str(home / "stored_tokens"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_OFFLINE": False,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(constants, name, value)  # the client read its environment on import
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    download = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", download)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr(transformers_hub, "_hf_api", None)
    yield server
    server.stop()


@pytest.fixture
def sea(capsys):
    """Runs a command, and returns its status, output and errors."""

    def run(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return run


@pytest.fixture
def run_copy(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "run")


@pytest.fixture(scope="session")
def photos(shapes):
    return sorted(str(path) for path in shapes.parent.rglob("*") if path.suffix in (".png", ".jpg"))[:6]
