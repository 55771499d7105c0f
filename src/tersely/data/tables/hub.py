"""Data sets on the Hugging Face Hub, named as `hf:OWNER/NAME:config=C,split=S`."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from tersely.core.config import Config, assignments
from tersely.core.errors import InputError

PREFIX = "hf:"


class Part(Config):
    config: str | None = None
    split: str = "train"


def read_hub(address: str) -> Iterator[tuple[str, Any]]:
    if not find_spec("datasets"):
        raise InputError("Hub data sets need the 'hub' extra; run: pip install 'tersely[hub]'")
    import datasets

    name, _, settings = address.removeprefix(PREFIX).partition(":")
    given = assignments(filter(None, settings.split(",")))
    part = Part.read({key: str(value) for key, value in given.items()}, address)
    datasets.disable_progress_bars()
    try:
        table = datasets.load_dataset(name, part.config, split=part.split)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"cannot load {address} ({cause}); write it like hf:openai/gsm8k:config=main"
        ) from None
    for number, record in enumerate(table, 1):
        yield f"row {number}", record
