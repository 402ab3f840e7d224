"""The real llama-server and vLLM that a benchmark is given."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
import typer

from intent.errors import InputError
from setpoint.bench.support.servers import HOST, running
from setpoint.processes.machine import free_ports

LlamaOption = Annotated[Path | None, typer.Option(envvar="LLAMA_SERVER", exists=True, help="The llama-server program.")]
GgufOption = Annotated[
    Path | None, typer.Option("--llama-gguf", envvar="LLAMA_GGUF", exists=True, help="The model that it serves.")
]
VllmOption = Annotated[
    Path | None,
    typer.Option(envvar="VLLM_SERVE", exists=True, help="A program that runs `vllm serve` with its own arguments."),
]
VllmModelOption = Annotated[str, typer.Option(help="The model that vLLM serves.")]


class Peer(NamedTuple):
    engine: str
    model: str
    command: list[object]
    port: int

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def cluster(self) -> dict[str, object]:
        return {"model": self.model, "workers": [{"name": "old", "engine": self.engine, "url": self.url}]}

    def running(self, folder: Path, flags: Sequence[str] = ()) -> AbstractContextManager[psutil.Process]:
        command = [*self.command, "--host", HOST, "--port", self.port, *flags]
        return running(self.engine, command, folder / f"{self.engine}.log", self.port)


def given_peers(llama_server: Path | None, gguf: Path | None, vllm_serve: Path | None, vllm_model: str) -> list[Peer]:
    peers, ports = [], free_ports(2)
    if llama_server and not gguf:
        raise InputError("llama-server needs a model; give --llama-gguf, or set LLAMA_GGUF")
    if llama_server and gguf:
        command: list[object] = [llama_server.absolute(), "--model", gguf, "--alias", gguf.stem]
        peers.append(Peer("llama.cpp", gguf.stem, command, ports[0]))
    if vllm_serve:
        command = [vllm_serve.absolute(), vllm_model, "--served-model-name", vllm_model]
        peers.append(Peer("vllm", vllm_model, command, ports[1]))
    if not peers:
        raise InputError("no server is given; set LLAMA_SERVER and LLAMA_GGUF, or VLLM_SERVE, or all three")
    return peers
