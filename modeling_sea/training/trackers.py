"""Checks `--report_to` before any long work: Trainer would fail late, and Accelerate not at all."""

from accelerate.tracking import get_available_trackers
from transformers.integrations import get_available_reporting_integrations

from modeling_sea.model.errors import SEAError
from modeling_sea.training.settings import Settings


def check_trackers(settings: Settings) -> None:
    if not settings.report_to:
        return
    find = get_available_reporting_integrations if settings.stage == "xe" else get_available_trackers
    installed = [str(name) for name in find()]
    for name in settings.report_to:
        if name not in installed:
            raise SEAError(
                f"--report_to {name}: no such tracker is installed. Check the name, or install it with pip. "
                f"Installed: {', '.join(installed) or 'none'}."
            )
