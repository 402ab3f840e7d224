"""Where the files of the base model are. It loads no torch."""

import os
from pathlib import Path

BASE = "sentence-transformers/all-MiniLM-L6-v2"
FOLDER_VARIABLE = "SETPOINT_TRANSLATOR_MODEL"
FILES = ("tokenizer.json", "model.safetensors")


def local_file(name: str) -> Path | None:
    """In the folder that the environment names, or else in the hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    folder = os.environ.get(FOLDER_VARIABLE)
    found = Path(folder, name).expanduser() if folder else try_to_load_from_cache(BASE, name)
    return Path(found) if isinstance(found, str | Path) and Path(found).is_file() else None


def base_file(name: str) -> str:
    """With a folder named, the hub is never asked."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    if found := local_file(name):
        return str(found)
    if os.environ.get(FOLDER_VARIABLE):
        raise FileNotFoundError(f"the folder in {FOLDER_VARIABLE} has no {name}")
    get_hf_file_metadata(hf_hub_url(BASE, name), timeout=5)  # fails at once offline, where a download would retry
    return hf_hub_download(BASE, name, etag_timeout=5)
