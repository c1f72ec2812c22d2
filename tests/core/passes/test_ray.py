import os
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
from blocks import Blocks, export, written

import sorespot
from sorespot.core.model import Recipe
from sorespot.core.passes import Runner
from sorespot.core.passes.cluster import on_cluster
from sorespot.core.passes.ray_connection import TRIED

# Python runs this in every process that Ray starts.
LOOPBACK_ONLY = """
import os, socket, sys

OWN = (None, "127.0.0.1", "::1", "localhost", socket.gethostname())

def guard(event, arguments):
    host = None
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in OWN:
        with open(__file__ + ".refused", "a") as log:
            print(host, file=log)
        raise ConnectionRefusedError(host)

sys.addaudithook(guard)
with open(__file__ + ".loaded", "a") as log:
    print(os.getpid(), file=log)
"""


# Nothing is ever started here: an attempt to is printed instead.
REFUSALS = """
import os, sys
from unittest.mock import patch

import ray, ray._private.node
import sorespot

def attempt(*_):
    try:
        with patch("ray.init", side_effect=ValueError("STARTED")):
            sorespot.select(sys.argv[1], sys.argv[2], method="gini", ray="local")
    except sorespot.InputError as error:
        print(error)

with patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True):
    attempt()
with patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
    with patch("ray.__version__", "9.0.0"):
        attempt()
    attempt()
    del ray._private.node.Node.start_api_server
    attempt()
"""


def test_a_local_ray_is_not_started_unless_its_guards_are_in_place(digits):
    command = [sys.executable, "-c", REFUSALS, digits.card, digits.folder / "pool.npz"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    causes = ["imported earlier", "Ray 9.0.0 is not known", "STARTED", "cannot be switched off"]
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 4


def test_the_extra_allows_only_the_versions_tried():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (first, oldest), (last, newest) = TRIED
    assert project["optional-dependencies"]["ray"] == [f"ray[data]>={first}.{oldest},<{last}.{newest + 1}"]


def test_the_tests_own_guard_refuses_other_hosts(tmp_path):
    """The event is made up, so nothing is sent."""
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    code = "import sys; sys.audit('socket.connect', None, ('elsewhere.invalid', 80))"
    assert subprocess.run(
        [sys.executable, "-c", code], env={"PYTHONPATH": str(tmp_path)}, capture_output=True
    ).returncode
    assert (tmp_path / "sitecustomize.py.refused").read_text() == "elsewhere.invalid\n"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_ray_stays_on_loopback_and_gives_the_same_results_even_if_a_worker_dies(digits, tmp_path, monkeypatch):
    recipe, pool, grave = Recipe(digits.card), digits.folder / "pool.npz", tmp_path / "died"
    mortal = {"model": f"{digits.folder}/networks.py:Mortal", "arguments": {"home": os.getpid(), "grave": str(grave)}}
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def results(**options):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache{len(options)}"))
        picked = sorespot.select(digits.card, pool, budget=50, card=mortal, **options)
        tests = sorespot.generate(digits.card, pool, eps=0.1, limit=30, **options)
        return set(picked.ids), list(zip(tests.seed_ids, tests.predicted))

    photos = Blocks.drawn(tmp_path / "photos", 20)
    detector, labels = export(tmp_path / "blocks.onnx"), written(photos.folder / "labels.json", photos.coco())

    with on_cluster(Runner(recipe.build()), recipe, "local") as cluster:
        assert [node["NodeManagerAddress"] for node in cluster.workers.ray.nodes()] == ["127.0.0.1"]
        assert cluster.workers.workers >= 2
        commands = [" ".join(process.cmdline()) for process in psutil.Process().children()]
        assert not any("dashboard.py" in command for command in commands), "the API server is what probes"
        assert results(ray="local") == results()
        assert sorespot.evaluate(detector, labels, ray="local").map == pytest.approx(1)
    assert grave.exists() and len((tmp_path / "sitecustomize.py.loaded").read_text().split()) > 4, "workers are guarded"
    assert "RAY_USAGE_STATS_ENABLED" not in os.environ
    assert [log.read_text() for log in tmp_path.glob("*.refused")] == []
