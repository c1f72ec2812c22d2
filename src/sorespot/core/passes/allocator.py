"""A setting for processes that are our own. A caller's process is left as it is."""

import torch


def keep_freed_memory() -> None:
    """Until it has freed a block this large, glibc hands each batch's memory back to the system.

    A quarter of a pass then goes on page faults. See M_MMAP_THRESHOLD in mallopt(3).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
