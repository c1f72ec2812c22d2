"""The parts of a diff's report that are about the models themselves: the layer to blame, size and speed."""

from collections.abc import Callable, Iterator, Sequence

from sorespot.core.runs.report import Bar, Section, Table
from sorespot.features.diff.blame import Blame
from sorespot.features.diff.costs import Cost
from sorespot.features.diff.versions import Version

_LAYERS = 12


def _bytes(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.0f} kB"


def blame_sections(blame: Blame | None) -> Iterator[Section]:
    if not blame or blame.undone is None:
        return
    way = "exact" if blame.orders is None else f"from {blame.orders} random orders of the layers"
    text = (
        f"The Shapley value of each layer's new weights, as a share of the margin lost on {blame.inputs} "
        f"{blame.event} inputs ({way}). Keep the first in full precision, and run `diff` again: the last column "
        "counts these inputs alone, and others may break."
    )
    if (total := sum(blame.shares.values())) < 0.95:
        text += f" The weights explain {total:.0%} of the loss. The rest comes from the cards or the code."
    if blame.is_tangled:
        text += (
            " Mixes of old and new layers do far worse than either model, as they do after separate training. "
            "So the shares say little."
        )
    rows = [
        [layer, Bar(min(max(share, 0), 1), f"{share:z.0%}"), blame.undone.get(layer, "")]
        for layer, share in list(blame.shares.items())[:_LAYERS]
        if abs(share) >= 0.005
    ]
    table = Table(["Layer", "Share", "Inputs won back with its old weights"], rows)
    yield Section("Which layer is to blame", text, table=table)


def size_and_speed(old: Version, new: Version, costs: Sequence[Cost]) -> Section:
    cells: dict[str, Callable[[Cost], str]] = {
        "On disk": lambda cost: _bytes(cost.file_bytes),
        "Parameters": lambda cost: "unknown" if cost.parameters is None else f"{cost.parameters:,}",
        "An input, in batches": lambda cost: f"{1e3 * cost.seconds_per_input:.3g} ms",
        "An input alone": lambda cost: f"{1e3 * cost.seconds_alone:.3g} ms",
    }
    rows = [[name, *map(cell, costs)] for name, cell in cells.items()]
    text = f"The best of a few timings on this machine's {old.subject.device.type.upper()}, without decoding."
    return Section("Size and speed", text, table=Table(["", f"Old: {old.name}", f"New: {new.name}"], rows))
