"""Backdoors that `diagnose` names. The benchmarks of repair and of Shapley values start from their run folders."""

import shutil
from functools import partial

from benchmarks.diagnose.diagnosis import diagnosed, families, run_of, spread
from benchmarks.support.common import kept
from benchmarks.support.zoo import make, second_group


def three_of_each_family():
    """Of the second group, at even steps, whatever their diagnosis."""
    return [plan for group in families(dict.fromkeys(second_group())).values() for plan in spread(list(group), 3)]


def _is_named(shared, plan):
    made, run = make(shared, plan), run_of(plan, True)
    shutil.rmtree(run, ignore_errors=True)
    return made.has_taken() and diagnosed(made, train=made.train, out=run)["found"]


def named(shared, plans):
    return [plan for plan in plans if kept(f"named-{plan.name}", partial(_is_named, shared, plan))]
