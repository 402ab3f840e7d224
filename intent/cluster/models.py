"""How the cluster file names a model."""

from typing import Annotated

from intent.cluster.fields import matching

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

ModelName = Annotated[str, matching(r"[^\s\x00-][^\x00-\x1f]{0,1023}", "is not a model; give a hub name or a path")]
