"""The command line, built from each feature's commands.toml. Defaults live in the Python functions."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import click

from sorespot import __version__
from sorespot.cli.defaults import defaults_for, nearest_file
from sorespot.cli.running import BAD_INPUT, run
from sorespot.core.errors import InputError
from sorespot.core.runs.junit import withdraw
from sorespot.features import COMMANDS

_CARD = {
    "--weights FILE": "Weights for a FILE.py:FACTORY, MODULE:FACTORY or timm:NAME model.",
    "--arguments KEY=VALUE...": "An argument of the model's factory or class, such as num_classes=7.",
    "--task NAME": "classification, verification (an embedding model), multi-label, detection or segmentation.",
    "--classes A,B": "Class names, in the order of the model's outputs.",
    "--keep A,B": "Only these of the model's classes can be answered.",
    "--ignore N": "Segmentation: the value in a mask whose pixels are not judged.",
    "--channels N": "Images: 1 or 3.",
    "--size H,W": "Images: the size that the model takes.",
    "--resize N": "Images: scale the shorter side to this, then crop the centre.",
    "--scale X": "Images: multiply 0..1 by this, before mean and std.",
    "--mean R,G,B": "Images: subtracted from each channel.",
    "--std R,G,B": "Images: each channel is then divided by this.",
    "--channel-order ORDER": "Images: rgb or bgr.",
    "--layout LAYOUT": "Images: channels_first or channels_last.",
    "--sample-rate N": "Audio: the rate that the model takes, in Hz.",
    "--seconds X": "Audio: the length that the model takes.",
    "--crop WHERE": "Audio: keep the start, center or loudest part of a long clip.",
    "--layer NAME": "The layer whose neurons are read; `check` lists them.",
}
_RUN = {
    "--out PATH": "Where to write. Default: a new folder under sorespot-runs/.",
    "--overwrite": "Replace an earlier run there, unless a file in it was changed.",
    "--seed N": "Default: 0.",
    "--device NAME": "cpu, cuda, cuda:1, ... Default: cuda where present.",
    "--batch-size N": "Default: by the model's size.",
    "--precision NAME": "fp32, or bf16 where the device has it and a sample's answers agree. Default: fp32.",
    "--quiet": "No progress bars.",
    "--json": "Print only the content of summary.json.",
}
_OUTPUT = ("--out PATH", "--overwrite", "--quiet", "--json")


def _option(usage: str, text: str) -> click.Option:
    """The value N is a whole number, X any number, and none a switch. "..." repeats it, and "!" requires it."""
    flag, _, value = usage.partition(" ")
    if not value:
        return click.Option([flag], is_flag=True, default=None, help=text)
    names = [flag, "from_"] if flag == "--from" else [flag]
    metavar = value.rstrip(".!")
    repeats = "..." in value
    kind = {"N": int, "X": float}.get(metavar, str)
    if repeats:
        text += " Repeatable."
    return click.Option(names, metavar=metavar, help=text, type=kind, multiple=repeats, required="!" in value)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Test a trained image or speaker model from the inside.

    Start with `sorespot demo`, or with `sorespot scan MODEL DATA`. MODEL is a model card (see `init`),
    FILE.py:FACTORY, timm:NAME, hf:ORG/NAME, or a .pt2, .onnx or .keras file.
    """


class _BadDefaults(click.ClickException):
    exit_code = BAD_INPUT


def _take_defaults(ctx: click.Context, command: str) -> None:
    if (path := nearest_file()) is None:
        return
    try:
        ctx.default_map = defaults_for(command, main.commands, path)
    except InputError as error:
        raise _BadDefaults(str(error)) from error
    if ctx.default_map:
        click.echo(f"Defaults from {path}: {', '.join(name.strip('_') for name in ctx.default_map)}.", err=True)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A mistyped flag must not leave an earlier run's JUnit file in place either."""
        words = [part for word in args for part in (word.split("=", 1) if word.startswith("--junit=") else [word])]
        try:
            _take_defaults(ctx, str(self.name))
            return super().parse_args(ctx, args)
        except click.ClickException:
            for path in (path for flag, path in pairwise(words) if flag == "--junit"):
                with suppress(InputError):
                    withdraw(path)
            raise


def _command(name: str, declared: Mapping[str, Any]) -> click.Command:
    def callback(**options: Any) -> None:
        sys.exit(run(name, options, declared.get("out")))

    words = declared["arguments"].split()
    text = declared["help"]
    positional = [click.Argument([word.strip("[]").lower()], required=word[0] != "[") for word in words]
    shared = _RUN | (_CARD if words else {})
    if not declared.get("takes_model", True):
        shared = {usage: _RUN[usage] for usage in _OUTPUT}
    flags = declared.get("flags", {}) | shared
    params: list[click.Parameter] = [*positional, *(_option(*flag) for flag in flags.items())]
    return _Command(name, callback=callback, params=params, help=text, short_help=text)


for _name, _declared in COMMANDS.items():
    main.add_command(_command(_name, _declared))
