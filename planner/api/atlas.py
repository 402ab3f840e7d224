"""The atlas: what a cluster can trade among latency, throughput, cost and quality."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel


class AtlasPoint(BaseModel):
    kind: Literal["predicted", "measured", "present"]
    formats: str
    clients: float  # requests in flight
    ttft_s: float  # means
    tpot_s: float
    tokens_per_s: float  # of output
    usd_per_million_tokens: float | None  # prompt and output; None if the cluster file states no cost
    quality_loss: float
    allowed: bool = True  # by the pins and the quality budgets
    on_frontier: bool = False


class Atlas(BaseModel):
    prompt_tokens: int  # of the request that the predicted and measured points are for
    output_tokens: int
    points: list[AtlasPoint]
    twin_error: float | None = None  # the median relative error of recent plans' predictions

    def latency_s(self, point: AtlasPoint) -> float:
        return point.ttft_s + (self.output_tokens - 1) * point.tpot_s

    def with_points(self, points: Sequence[AtlasPoint]) -> "Atlas":
        """With these too, and the frontier drawn anew. Cost falls as throughput rises, so it needs no axis."""
        every = [*self.points, *points]
        costs = [(self.latency_s(point), -point.tokens_per_s, point.quality_loss) for point in every]
        rivals = [own for own, point in zip(costs, every, strict=True) if point.kind == "predicted"]

        def beaten(own: tuple[float, ...]) -> bool:
            return any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in rivals)

        marked = [
            point.model_copy(update={"on_frontier": point.kind == "predicted" and not beaten(own)})
            for own, point in zip(costs, every, strict=True)
        ]
        return self.model_copy(update={"points": marked})
