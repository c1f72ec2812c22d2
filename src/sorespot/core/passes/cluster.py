"""Running chunks on Ray Data. Ray does the scheduling and the retries."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.errors import InputError, import_extra
from sorespot.core.model import Recipe
from sorespot.core.model.devices import CPU, chosen_device, is_default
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
        self._task = task
        self._recipe = recipe
        self._not_checked: dict[str, str] = {}
        self._job, self._source, self._chunks = import_extra("ray", "ray").get(shared)

    @cached_property
    def _subject(self) -> Predictor:
        """Its GPU may not run the model, which the driver has to tell."""
        with notices.skips() as self._not_checked, exact_on(chosen_device(self._recipe.device)):
            return any_task_named(self._task).build(self._recipe)

    def __call__(self, batch: Mapping[str, np.ndarray]) -> dict[str, Any]:
        results = []
        for number in batch["chunk"].tolist():
            try:
                with exact_on(self._subject.device):
                    records = run_chunk(self._job, self._subject, self._source, self._chunks[number].copy())
            except InputError as error:  # the user's to mend, so not for Ray to wrap or retry
                records = {"_refusal": np.array(str(error))}
            records["_not_checked"] = np.array(list(self._not_checked.items()), str)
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
            yield int(result["chunk"]), _received(result["records"])


def _received(content: bytes) -> Records:
    """A worker's records. What it refused is raised, and what it skipped is told."""
    with np.load(io.BytesIO(content)) as saved:
        records = dict(saved)
    if "_refusal" in records:
        raise InputError(str(records["_refusal"]))
    for check, reason in records.pop("_not_checked").tolist():
        notices.skip(check, reason)
    return records


def _workers_device(asked: object, subject: Predictor, has_gpus: bool) -> str | None:
    """None leaves each worker to choose, as the driver did."""
    has_left_the_gpu = subject.device.type == CPU and chosen_device(asked) != CPU
    if not has_gpus or str(asked) == CPU or has_left_the_gpu:
        return CPU
    return None if is_default(asked) else "cuda"


@contextmanager
def on_cluster(runner: R, recipe: Recipe, address: str | None) -> Iterator[R]:
    """`runner`, with its large passes sent to Ray at `address`, which may be "local". Without one, as it is."""
    if address is None:
        yield runner
        return
    runner.subject.require_running("--ray")
    with connected(address) as ray:
        resources = ray.cluster_resources()
        recipe = replace(recipe, device=_workers_device(recipe.device, runner.subject, bool(resources.get("GPU"))))
        gpus = 0 if recipe.device == CPU else int(resources["GPU"])
        workers = gpus or max(1, int(resources.get("CPU", 1)))
        yield replace(runner, workers=_Cluster(ray, recipe, runner.subject, workers, min(1, gpus)))
