"""The library leaves its caller's process as it found it."""

import subprocess
import sys

SCRIPT = """
import csv, logging, os, random, signal, sys, warnings
import numpy as np, PIL.Image, torch

def state():
    return {
        "environment": dict(os.environ), "folder": os.getcwd(), "path": list(sys.path),
        "pixels": PIL.Image.MAX_IMAGE_PIXELS, "csv": csv.field_size_limit(), "level": logging.root.level,
        "interrupt": signal.getsignal(signal.SIGINT), "threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
    }

sizes, empty = [], torch.empty
torch.empty = lambda *shape, **options: sizes.append((made := empty(*shape, **options)).nbytes) or made
before = state()
import sorespot
sorespot.generate(sys.argv[1], sys.argv[2], limit=3)
assert [name for name, value in state().items() if value != before[name]] == []
assert max(sizes) < 2**24, "freeing a large block retunes glibc's allocator"
"""


def test_a_call_changes_nothing_and_writes_only_the_cache(digits, tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, digits.card, digits.folder / "images"], check=True)
    assert not list(tmp_path.iterdir())
