"""What `repair` asks of a task."""

from abc import ABC, abstractmethod

from sorespot.features.repair.report import Repaired
from sorespot.features.repair.request import RepairRequest


class Repairer(ABC):
    @staticmethod
    @abstractmethod
    def repair(request: RepairRequest) -> Repaired: ...
