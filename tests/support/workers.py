"""Engines and worker processes for tests, on a tiny random model or a real one."""

import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import msgspec
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from engine.core import Engine
from engine.ipc import wire
from engine.knobs import WorkerKnobs
from engine.messages import Output, Sampling, Submit
from engine.model.model import Model
from engine.reports import WorkerInfo, WorkerReport
from tests.support.waiting import eventually

END = 256
VOCAB = 288


def write_tiny_model(folder):
    """A two-layer Llama whose tokens are bytes."""
    hidden, inner = 128, 256
    config = {"model_type": "llama", "hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": VOCAB, "eos_token_id": END}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 8192}))
    shapes = {"model.embed_tokens": (VOCAB, hidden), "lm_head": (VOCAB, hidden), "model.norm": (hidden,)}
    layer = {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,), "mlp.down_proj": (hidden, inner)}
    layer |= {f"self_attn.{name}_proj": (hidden if name in "qo" else 64, hidden) for name in "qkvo"}
    layer |= {f"mlp.{name}_proj": (inner, hidden) for name in ("gate", "up")}
    shapes |= {f"model.layers.{index}.{name}": shape for index in range(2) for name, shape in layer.items()}
    generator = torch.Generator().manual_seed(0)
    tensors = {
        f"{name}.weight": torch.randn(shape, generator=generator) * 0.15 if len(shape) == 2 else torch.ones(shape)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def load_model(path):
    return Model.load(path, "cpu", None, 1)


def new_engine(model, blocks=64, **knobs):
    model.set_cache(blocks)
    return Engine(model, WorkerKnobs(**knobs))


def prompt(length, seed=0):
    return torch.randint(END, (length,), generator=torch.Generator().manual_seed(seed)).tolist()


def submit(name, tokens, max_tokens=8, **fields):
    """`fields` are those of Submit and of Sampling."""
    sampling = {key: fields.pop(key) for key in Sampling.__struct_fields__ if key in fields}
    return Submit(name, tokens, Sampling(max_tokens, **sampling), **fields)


class Results(defaultdict):
    """Each request's outputs, joined into one."""

    def __init__(self):
        super().__init__(lambda: Output("", logprobs=[]))

    def take(self, outputs):
        for output in outputs:
            whole = self[output.id]
            assert whole.finish is None, "an output came after the last"
            whole.tokens += output.tokens
            whole.logprobs += output.logprobs or []
            whole.finish, whole.error, whole.transfer_bytes = output.finish, output.error, output.transfer_bytes
            if output.cached_tokens is not None:
                whole.cached_tokens = output.cached_tokens


def run(engine, *requests, results=None):
    results = Results() if results is None else results
    for request in requests:
        engine.add(request)
    while engine.has_work:
        results.take(engine.step())
    return results


class Connection:
    """A gateway's end of the requests socket."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(120)
        self.socket.connect(str(path))
        self._stream = self.socket.makefile("rb")
        self.info = self.read(WorkerInfo)
        self.results = Results()

    def read(self, kind=list[Output]):
        """The next frame that is more than a sign of life."""
        while True:
            (length,) = struct.unpack("!I", self._stream.read(4))
            if news := msgspec.msgpack.decode(self._stream.read(length), type=kind):
                return news

    def send(self, *commands):
        self.socket.sendall(b"".join(map(wire.frame, commands)))

    def finish(self, name):
        while not self.results[name].finish:
            self.results.take(self.read())
        return self.results[name]

    def close(self):
        self._stream.close()
        self.socket.close()


class WorkerProcess:
    def __init__(self, model, *arguments, **environment):
        self._folder = tempfile.TemporaryDirectory()  # pytest's own folders are too deep for a socket's path
        self.control, self.requests = Path(self._folder.name, "control"), Path(self._folder.name, "requests")
        command = [sys.executable, "-P", "-m", "engine.worker", "--name", "test", "--model", model, "--device", "cpu"]
        command += ["--control", self.control, "--requests", self.requests, *arguments]
        self.process = subprocess.Popen(command, env=os.environ | {"SETPOINT_KV_SECRET": "secret"} | environment)

    def connect(self):
        eventually(lambda: self.control.exists() or self.process.poll() is not None, within_s=500)
        return Connection(self.requests)

    def knobs(self):
        return wire.call(self.control, "knobs", dict, 60)

    def configure(self, expires_s=None, **knobs):
        wire.call(self.control, "configure", type(None), 60, knobs=knobs, expires_s=expires_s)

    def report(self):
        return wire.call(self.control, "report", WorkerReport, 60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()
