"""Running chunks on Ray Data. Ray does the scheduling and the retries."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from sorespot.core.data import Source
from sorespot.core.errors import InputError, import_extra
from sorespot.core.model import Recipe
from sorespot.core.model.exactness import exact_on
from sorespot.core.passes.allocator import keep_freed_memory
from sorespot.core.passes.chunks import ChunkRunner, Job, run_chunk
from sorespot.core.passes.ray_connection import connected
from sorespot.core.predictor import Predictor
from sorespot.core.store import Records
from sorespot.core.task import any_task_named

R = TypeVar("R", bound=ChunkRunner[Any])


class _Worker:
    """Loads the model once, and reads its own rows of the source."""

    def __init__(self, task: str, recipe: Recipe, shared: Any) -> None:
        torch.set_num_threads(1)
        keep_freed_memory()
        self._subject = any_task_named(task).build(recipe)
        self._job, self._source, self._chunks = import_extra("ray", "ray").get(shared)

    def __call__(self, batch: Mapping[str, np.ndarray]) -> dict[str, Any]:
        results = []
        for number in batch["chunk"].tolist():
            try:
                with exact_on(self._subject.device):
                    records = run_chunk(self._job, self._subject, self._source, self._chunks[number].copy())
            except InputError as error:  # the user's to mend, so not for Ray to wrap or retry
                records = {"_refusal": np.array(str(error))}
            buffer = io.BytesIO()
            np.savez(buffer, **records)  # type: ignore[arg-type]
            results.append(buffer.getvalue())
        return {"chunk": batch["chunk"], "records": np.array(results, object)}


@dataclass(frozen=True)
class _Cluster:
    ray: Any
    recipe: Recipe
    subject: Predictor
    workers: int
    gpus_each: int

    def map(self, job: Job, source: Source, chunks: Mapping[int, np.ndarray]) -> Iterator[tuple[int, Records]]:
        ray = self.ray
        # The driver's card is complete, with whatever was guessed or measured from the data.
        recipe = replace(self.recipe, overrides=self.subject.card.model_dump(exclude_unset=True))
        numbers = ray.data.from_items([{"chunk": number} for number in chunks], override_num_blocks=len(chunks))
        results = numbers.map_batches(
            _Worker,
            fn_constructor_args=(self.subject.task.name, recipe, ray.put((job, source, chunks))),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=min(self.workers, len(chunks))),
            num_cpus=1,
            num_gpus=self.gpus_each,
        )
        for result in results.iter_rows():
            with np.load(io.BytesIO(result["records"])) as records:
                if "_refusal" in records:
                    raise InputError(str(records["_refusal"]))
                yield int(result["chunk"]), dict(records)


@contextmanager
def on_cluster(runner: R, recipe: Recipe, address: str | None) -> Iterator[R]:
    """`runner`, with its large passes sent to Ray at `address`, which may be "local". Without one, as it is."""
    if address is None:
        yield runner
        return
    runner.subject.require_running("--ray")
    with connected(address) as ray:
        resources = ray.cluster_resources()
        gpus = 0 if str(recipe.device) == "cpu" else int(resources.get("GPU", 0))
        recipe = replace(recipe, device="cuda" if gpus else "cpu")
        workers = gpus or max(1, int(resources.get("CPU", 1)))
        yield replace(runner, workers=_Cluster(ray, recipe, runner.subject, workers, min(1, gpus)))
