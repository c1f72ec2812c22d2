"""Pretrained encoders, which give a second opinion on inputs. Some also read texts, such as the classes' names."""

from collections.abc import Sequence
from typing import Any

from sorespot.core.encoders.hub import HubEncoder
from sorespot.core.encoders.own import OwnEncoder
from sorespot.core.encoders.pretrained import Embedded, Pretrained, Reader
from sorespot.core.medium import Medium
from sorespot.core.model.hub_files import hub_name

__all__ = ["Embedded", "Pretrained", "Reader", "encoders_of", "reader_among"]


def encoders_of(specs: Sequence[Any], medium: Medium, device: object) -> list[Pretrained]:
    """For inputs of that medium. None is loaded until its work is not in the cache."""
    return [spec if isinstance(spec, Pretrained) else _encoder_of(spec, medium, device) for spec in specs]


def _encoder_of(spec: Any, medium: Medium, device: object) -> Pretrained:
    name = hub_name(spec)
    return HubEncoder.of(name, medium, device) if name else OwnEncoder(spec, medium, device)


def reader_among(encoders: Sequence[Pretrained]) -> Reader | None:
    return next((encoder for encoder in encoders if isinstance(encoder, Reader)), None)
