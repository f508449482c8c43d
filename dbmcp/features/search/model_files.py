"""Finds a model's files in a folder, or on the Hugging Face hub."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_TOKENIZER = "tokenizer.json"
_MODELS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")


class ModelError(Exception):
    """Why there is no model, as the end of a sentence."""


def model_files(name: str) -> tuple[Path, Path]:
    """The model and its tokenizer. One that was downloaded before needs no network."""
    name = DEFAULT if name.lower() == "default" else name
    folder = Path(name).expanduser()
    if folder.is_dir():
        files = _in_folder(folder)
    elif folder.is_absolute() or folder.exists() or name.startswith("."):
        raise ModelError(f"{name} is not a folder")
    else:
        files = _downloaded(name) or _from_hub(name)
    if not files:
        raise ModelError(f"{name} needs both {_TOKENIZER} and a model.onnx, which may be in onnx/")
    return files


def _pair(find: Callable[[str], Path | None]) -> tuple[Path, Path] | None:
    tokenizer = find(_TOKENIZER)
    model = tokenizer and next(filter(None, map(find, _MODELS)), None)
    return (model, tokenizer) if model and tokenizer else None


def _in_folder(folder: Path) -> tuple[Path, Path] | None:
    return _pair(lambda file: folder / file if (folder / file).is_file() else None)


def _downloaded(name: str) -> tuple[Path, Path] | None:
    """By the cache's documented layout, as importing the hub's client takes an eighth of a restart."""
    from huggingface_hub.constants import HF_HUB_CACHE

    model = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    try:
        return _in_folder(model / "snapshots" / (model / "refs/main").read_text().strip())
    except (OSError, ValueError):
        return None


def _from_hub(name: str) -> tuple[Path, Path] | None:
    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    unreached = []

    def fetch(file: str, cached: bool) -> Path | None:
        try:
            return Path(hf_hub_download(name, file, local_files_only=cached))
        except errors.EntryNotFoundError as error:
            if not cached and isinstance(error, errors.LocalEntryNotFoundError):
                unreached.append(file)
            return None

    try:
        files = _pair(partial(fetch, cached=True)) or _pair(partial(fetch, cached=False))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ModelError(f"{name} is neither a folder nor a model that the hub offers") from None
    if unreached and not files:
        raise ModelError(f"{name} could not be downloaded, as the hub cannot be reached or refuses it")
    return files
