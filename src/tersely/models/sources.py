"""Find a model's files, and tell one state of them from another."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tersely.core.errors import InputError
from tersely.data.atomic import digest_files
from tersely.data.runs import Run

METADATA_FILE = "tersely.json"
HEAD_FILE = "head.safetensors"  # a scorer has one
ADAPTER_FOLDER = "adapter"  # of a model that was trained with LoRA, beside its merged weights
ADAPTER_FILE = "adapter_config.json"  # PEFT's
SEEN_FILE = "seen_problems.txt"  # the ids of those that it was trained or validated on
GENERATION_FILE = "generation_config.json"
LOADED = (".safetensors", ".bin", ".json", ".jinja", ".model", ".py")  # a folder's other files change nothing


def is_url(model: str | Path) -> bool:
    return "://" in str(model)


def locate(model: str | Path, scorer: bool = False) -> str:
    """A model folder's absolute path, or a Hub name. A run folder stands for its final model."""
    path = Path(model).expanduser()
    if is_url(model):
        raise InputError("this needs weights, not a server; give a run folder, a model folder or a Hub name")
    if (path / HEAD_FILE).is_file() and not scorer:
        raise InputError(f"{model} is a scorer, and writes nothing; use it as in best-of-n:scorer={model}")
    if (path / "config.json").is_file() or (path / ADAPTER_FILE).is_file():
        return str(path.resolve())
    if (path / "config.toml").is_file():
        if final := Run(path).summary().final_model:
            return locate(Run(path).model_path(final), scorer)
        raise InputError(f"{model} holds an evaluation and no model; give a folder made by train")
    if path.exists() or path.is_absolute() or len(path.parts) > 2 or str(model).startswith((".", "runs/")):
        raise InputError(f"there is no model in {model}; give a run folder, a model folder or a Hub name")
    return str(model)


def settings_folder(source: str | Path) -> Path:
    """The model's folder. For a Hub name it is the current revision's, perhaps without the weights."""
    return Path(source) if Path(source).is_dir() else _snapshot(str(source))


@cache
def _snapshot(name: str) -> Path:
    require_torch()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars

    if not are_progress_bars_disabled():
        disable_progress_bars()
    wanted = ["config.json", GENERATION_FILE, ADAPTER_FILE, METADATA_FILE, SEEN_FILE]
    try:
        return Path(snapshot_download(name, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        remedy = "give a run folder, a model folder or a Hub name"
        raise InputError(f"cannot load the model {name} ({cause}); {remedy}") from None


def read_json(path: Path) -> dict:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}); restore it") from None


def adapter_base(source: str | Path) -> str | None:
    """The model that a PEFT adapter goes on, if the source is one."""
    if not (config := read_json(settings_folder(source) / ADAPTER_FILE)):
        return None
    if not config.get("base_model_name_or_path"):
        raise InputError(f"{source} names no base model; set base_model_name_or_path in its {ADAPTER_FILE}")
    return locate(config["base_model_name_or_path"])


def weights_stamp(source: str) -> str:
    """A hash of a model's files, which copying them does not change; for a Hub name, its revision."""
    if not Path(source).is_dir():
        own = settings_folder(source).name
    else:
        own = digest_files(file for file in Path(source).iterdir() if file.suffix in LOADED)
    return own[:16] + (weights_stamp(base) if (base := adapter_base(source)) else "")


def require_torch() -> None:
    if not all(map(find_spec, ("torch", "transformers", "numba"))):
        raise InputError("local models need the 'train' extra; run: pip install 'tersely[train]'")
