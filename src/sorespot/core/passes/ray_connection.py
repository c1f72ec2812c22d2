"""Joining a Ray cluster, or starting a local one that talks to nothing but this machine.

Left alone, Ray listens on the machine's public address, and asks cloud metadata addresses where it is running: from its
API server always, even with reporting and the dashboard off, and from its search for TPUs. It has no switch for the
first, so this reaches into its private parts, and refuses to start wherever those are not as they were tried.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from typing import Any
from unittest.mock import patch

import torch

from sorespot.core.errors import InputError, first_line, import_extra

TRIED = ((2, 50), (2, 61))
"""The first and last version on which a local Ray was seen to stay on loopback. pyproject.toml has the same bounds."""
_FEWEST_WORKERS = 2
_NO_REPORTING = {"RAY_USAGE_STATS_ENABLED": "0"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def _refusal(cause: str) -> InputError:
    return InputError(f"--ray local: not started, since {cause}. Or leave out --ray.")


def _check_guards(ray: Any) -> None:
    """Before anything is started."""
    first, last = (".".join(map(str, version)) for version in TRIED)
    install = f'Install Ray {first} to {last}: pip install ".[ray]"'
    if not TRIED[0] <= tuple(map(int, ray.__version__.split(".")[:2])) <= TRIED[1]:
        raise _refusal(f"Ray {ray.__version__} is not known to stay off cloud metadata addresses. {install}")
    node = ray._private.node.Node
    constants = ray._private.ray_constants
    if "start_api_server" not in vars(node) or "start_api_server" not in node.start_head_processes.__code__.co_names:
        raise _refusal(f"this Ray's probes of cloud metadata addresses cannot be switched off. {install}")
    if getattr(constants, "ENABLE_RAY_CLUSTER", True):
        raise _refusal(
            "Ray was imported earlier, and would leave the loopback address. "
            "Set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it"
        )


def _start_local(ray: Any) -> None:
    _check_guards(ray)
    with patch.object(ray._private.node.Node, "start_api_server"):  # Ray Data does not need it
        ray.init(
            "local",
            num_cpus=max(_FEWEST_WORKERS, torch.get_num_threads()),
            resources={"TPU": 0},
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


@contextmanager
def _quiet(ray: Any) -> Iterator[None]:
    context = ray.data.DataContext.get_current()
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with patch.multiple(context, enable_progress_bars=False, print_on_execution_start=False):
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Ray, connected for the block. A connection that the caller has made is used, and left open."""
    local = address == "local"
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _NO_REPORTING | (_LOOPBACK if local else {})))
        ray = import_extra("ray", "ray")
        import_extra("ray.data", "ray")
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                if local:
                    _start_local(ray)
                else:
                    ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except InputError:
                raise
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise InputError(
                    f'--ray {address}: cannot connect ({first_line(error)}). Give "local", or a running cluster.'
                ) from error
        if local and not all(ip_address(node["NodeManagerAddress"]).is_loopback for node in ray.nodes()):
            raise _refusal("this process is connected to a Ray beyond the loopback address. Give --ray its address")
        stack.enter_context(_quiet(ray))
        yield ray
