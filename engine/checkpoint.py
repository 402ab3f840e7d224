"""Finds a model's files, and reads from them what needs no tensors: the tokenizer and how to prompt and sample."""

import json
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta
from tokenizers import Tokenizer

WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"
_TEMPLATE_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
_BESIDE_CONFIG = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    *_TEMPLATE_FILES.values(),
    WEIGHTS_INDEX,
)


class ModelError(Exception):
    """A model that can't be found, read or run as asked. The message is written for the operator."""


class ChatFormat(NamedTuple):
    template: str | None  # Jinja; a base model has none
    special_tokens: dict[str, str]  # the template's variables, such as bos_token
    end_ids: frozenset[int]
    tool_template: str | None = None  # for conversations with tools, if the model has one of its own for them


class SamplingDefaults(msgspec.Struct, frozen=True):
    """For what a request leaves out. The names are those of generation_config.json."""

    temperature: Annotated[float, Meta(ge=0, le=100)] = 1.0
    top_p: Annotated[float, Meta(ge=0, le=1)] = 1.0
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] = 0
    min_p: Annotated[float, Meta(ge=0, le=1)] = 0.0
    presence_penalty: Annotated[float, Meta(ge=-100, le=100)] = 0.0
    frequency_penalty: Annotated[float, Meta(ge=-100, le=100)] = 0.0
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    max_new_tokens: Annotated[int, Meta(ge=1)] | None = None


def fetch(model: str) -> Path:
    """The folder or GGUF file of a hub name or a path. A complete local copy needs no network."""
    path = Path(model).expanduser()
    if path.is_file() and (path.suffix == ".gguf" or _begins_as_gguf(path)):
        return path
    if not path.is_dir():
        if path.exists() or model.startswith(("/", ".", "~")) or path.suffix == ".gguf":
            raise ModelError(f"model {model!r} is neither a folder nor a GGUF file")
        path = _from_hub(model)
    if missing := _missing(path):
        raise ModelError(f"model {model!r} lacks {', '.join(missing)}")
    return path


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"can't read {path}: {error}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} must hold a JSON object")
    return content


def weight_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not (path / WEIGHTS_INDEX).exists():
        return [path / WEIGHTS]
    return [path / name for name in sorted(set(read_json(path / WEIGHTS_INDEX).get("weight_map", {}).values()))]


def load_tokenizer(path: Path) -> Tokenizer:
    if path.is_file():
        from engine.model.gguf import tokenizer as gguf

        return gguf.load_tokenizer(path)
    try:
        tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"can't read {path / 'tokenizer.json'}: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def read_chat_format(path: Path) -> ChatFormat:
    if path.is_file():
        from engine.model.gguf import tokenizer as gguf

        return gguf.read_chat_format(path)
    settings = _optional_json(path / "special_tokens_map.json") | _optional_json(path / "tokenizer_config.json")
    stated = settings.get("chat_template")
    templates = {each["name"]: each["template"] for each in stated} if isinstance(stated, list) else {"default": stated}
    own_files = {name: path / file for name, file in _TEMPLATE_FILES.items() if (path / file).exists()}
    templates = {name: file.read_text(encoding="utf-8") for name, file in own_files.items()} or templates
    special = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    ends: set[int | None] = set()
    for name in ("config.json", "generation_config.json"):
        stated = _optional_json(path / name).get("eos_token_id")
        ends.update(stated if isinstance(stated, list) else [stated])
    if "eos_token" in special:
        ends.add(load_tokenizer(path).token_to_id(special["eos_token"]))
    end_ids = frozenset(end for end in ends if end is not None)
    return ChatFormat(templates.get("default"), special, end_ids, templates.get("tool_use"))


def read_sampling_defaults(path: Path) -> SamplingDefaults:
    if path.is_file():
        from engine.model.gguf import config as gguf

        stated = gguf.read_generation_config(path)
    else:
        path /= "generation_config.json"
        stated = _optional_json(path)
    try:
        given = {name: value for name, value in stated.items() if value is not None}
        return msgspec.convert(given, SamplingDefaults, strict=False)
    except msgspec.ValidationError as error:
        raise ModelError(f"a sampling default in {path} is not valid: {error}") from error


def _begins_as_gguf(path: Path) -> bool:
    """Ollama names its files by their digest."""
    try:
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    except OSError as error:
        raise ModelError(f"can't read {path}: {error.strerror}") from error


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _missing(folder: Path) -> list[str]:
    needed = [folder / "config.json", folder / "tokenizer.json", *weight_files(folder)]
    return [file.name for file in needed if not file.exists()]


def _from_hub(name: str) -> Path:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str):
            folder = Path(config).parent
            # An interrupted download may have everything but the chat template.
            if not _missing(folder) and (folder / "tokenizer_config.json").exists():
                return folder
        return _download(name)
    except Exception as error:  # the hub's errors share no base class with those of its HTTP client
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(f"can't download model {name!r}: {cause}; check the name, or give a folder") from error


def _download(name: str) -> Path:
    """By file name, since a mirror of the hub may serve a model's files and no listing of them."""
    from huggingface_hub import hf_hub_download

    folder = Path(hf_hub_download(name, "config.json")).parent

    def download_if_there(file: str) -> None:
        try:
            hf_hub_download(name, file, revision=folder.name)  # the commit, so that all files belong together
        except Exception as error:
            responses = (getattr(each, "response", None) for each in (error, error.__cause__))
            if not any(getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND for response in responses):
                raise

    for file in _BESIDE_CONFIG:
        download_if_there(file)
    for weights in weight_files(folder):
        download_if_there(weights.relative_to(folder).as_posix())
    return folder
