"""One way in which a cluster differs from the one before. It holds names and no values, so anyone may see it."""

from typing import Literal

from pydantic import BaseModel

Part = Literal["model", "worker", "link", "setting"]


class Difference(BaseModel):
    part: Part
    name: str
    action: Literal["add", "change", "remove", "replace"]  # to replace a worker is to start a new one in its place
    keys: list[str] = []  # that differ

    def __str__(self) -> str:
        return f"{self.action} {self.part} {self.name}" + (f" ({', '.join(self.keys)})" if self.keys else "")
