"""A gate's outcome as JUnit XML."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from sorespot.core.errors import InputError
from sorespot.core.runs.xml_files import xml_bytes


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    outcome: Literal["passed", "failure", "skipped"]
    message: str = ""


def withdraw(junit: str | os.PathLike[str] | None) -> None:
    """Removes an earlier run's file before anything else can go wrong, so that CI never shows it as this run's."""
    if junit is None or not (path := Path(junit).expanduser()).exists():
        return
    if path.is_dir() or (path.stat().st_size and b"<testsuite" not in path.read_bytes()[:1000]):
        raise InputError(f"{path}: exists and is not a JUnit file, so it is not replaced. Choose another --junit.")
    try:
        path.unlink()
    except OSError as error:
        raise InputError(f"{path}: cannot be replaced ({error.strerror}). Choose another --junit.") from error


def junit_bytes(cases: Sequence[Case], seconds: float, told: Sequence[str] = ()) -> bytes:
    """One pass answers all the cases, so they share its time evenly. `told` are the run's verdict and notes."""
    outcomes = [case.outcome for case in cases]
    totals = {
        "tests": len(cases),
        "failures": outcomes.count("failure"),
        "skipped": outcomes.count("skipped"),
        "errors": 0,
        "time": f"{seconds:.3f}",
    }
    suite = ElementTree.Element("testsuite", {key: str(value) for key, value in totals.items()}, name="sorespot")
    for case in cases:
        time = f"{seconds / len(cases):.3f}"
        element = ElementTree.SubElement(suite, "testcase", name=case.name, classname=case.group, time=time)
        if case.outcome != "passed":
            ElementTree.SubElement(element, case.outcome, message=case.message).text = case.message  # for GitLab
    if cases and told:  # in a case, where CI pages show it: the first that fails, if any does
        first = suite[outcomes.index("failure") if "failure" in outcomes else 0]
        ElementTree.SubElement(first, "system-out").text = "\n".join(told)
    return xml_bytes(suite, declaration=True)
