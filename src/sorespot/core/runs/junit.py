"""A gate's outcome as JUnit XML."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from sorespot.core.errors import InputError

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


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


def junit_bytes(cases: Sequence[Case], seconds: float) -> bytes:
    """One pass answers all the cases, so they share its time evenly."""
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
        name, group, message = (_NOT_XML.sub("?", text) for text in (case.name, case.group, case.message))
        element = ElementTree.SubElement(
            suite, "testcase", name=name, classname=group, time=f"{seconds / len(cases):.3f}"
        )
        if case.outcome != "passed":
            ElementTree.SubElement(element, case.outcome, message=message).text = message  # GitLab reads the text
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))
