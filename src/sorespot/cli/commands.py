"""The commands and their flags. Defaults live in the Python functions of the same names."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from sorespot import __version__
from sorespot.cli.running import run


def _flag(name: str, metavar: str, text: str, kind: Any = str, **more: Any) -> click.Option:
    return click.Option(name.split(), metavar=metavar, help=text, type=kind, **more)


def _switch(name: str, text: str) -> click.Option:
    return click.Option(name.split(), is_flag=True, default=None, help=text)


_CARD = [
    _flag("--weights", "FILE", "Weights for a FILE.py:FACTORY or MODULE:FACTORY model."),
    _flag("--classes", "A,B,...", "Class names, in the order of the model's outputs."),
    _flag("--channels", "N", "Images: 1 or 3.", int),
    _flag("--size", "H,W", "Images: the size that the model takes."),
    _flag("--resize", "N", "Images: scale the shorter side to this, then crop the centre.", int),
    _flag("--scale", "X", "Images: multiply 0..1 by this, before mean and std.", float),
    _flag("--mean", "R,G,B", "Images: subtracted from each channel."),
    _flag("--std", "R,G,B", "Images: each channel is then divided by this."),
    _flag("--channel-order", "ORDER", "Images: rgb or bgr."),
    _flag("--layout", "LAYOUT", "Images: channels_first or channels_last."),
    _flag("--sample-rate", "HZ", "Audio: the rate that the model takes.", int),
    _flag("--seconds", "S", "Audio: the length that the model takes.", float),
    _flag("--crop", "WHERE", "Audio: keep the start, center or loudest part of a long clip."),
    _flag("--layer", "NAME", "The layer whose neurons are read; `check` lists them."),
]
_RUN = [
    _flag("--out", "PATH", "Where to write. Default: a new folder under sorespot-runs/."),
    _switch("--overwrite", "Replace an earlier run there, unless a file in it was changed."),
    _flag("--seed", "N", "Default: 0.", int),
    _flag("--device", "NAME", "cpu, cuda, cuda:1, ... Default: cuda where present."),
    _flag("--batch-size", "N", "Default: by the model's size.", int),
    _switch("--quiet", "No progress bars."),
    _switch("--json as_json", "Print only the content of summary.json."),
]
_REFERENCE = _flag("--reference", "DATA", "Labelled data that the model was not trained on.")
_LABELS = _flag(
    "--labels", "FILE|RUN", "Answers: a labelled run, a table or a Label Studio export. Repeatable.", multiple=True
)
_ORIGINALS = _flag("--originals", "DATA", "For nss: the unmutated original of each pool row, in order.")
_TRAIN = _flag("--train", "DATA", "The labelled data that the model was trained on.")
_POOL = _flag("--pool", "POOL", "Unlabelled inputs from the field.")
_RAY = _flag("--ray", "ADDRESS", 'Run on Ray: "local", or the address of a cluster.')


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Test a trained image or speaker classifier from the inside.

    Start with `sorespot demo`, or with `sorespot scan MODEL DATA`. MODEL is a model card (see `init`),
    FILE.py:FACTORY, hf:ORG/NAME, or a .pt2, .onnx or .keras file.
    """


def _command(usage: str, text: str, flags: Sequence[click.Option] = ()) -> None:
    name, *arguments = usage.split()

    def callback(**options: Any) -> None:
        sys.exit(run(name, options))

    positional = [click.Argument([word.strip("[]").lower()], required=word[0] != "[") for word in arguments]
    params = [*positional, *flags, *_RUN, *(_CARD if arguments else [])]
    main.add_command(click.Command(name, callback=callback, params=params, help=text, short_help=text))


_command("demo", "Train a LeNet on real digits, and run everything on it.")
_command("init SPEC [DATA]", "Write a commented model card, by default model.toml.")
_command("check MODEL [DATA]", "List the layers, and catch the usual mistakes.", [_POOL, _REFERENCE])
_command("scan MODEL DATA", "Run every test, and write one report.", [_POOL, _TRAIN])
_command(
    "select MODEL POOL",
    "Choose the inputs that are most worth labelling.",
    [
        _flag("--budget", "N|P%", "How many to select. Default: 5%."),
        _REFERENCE,
        _LABELS,
        _flag("--method", "NAME", "auto (default), nss, gini, margin, entropy, nns, datis, dsa, mdsa or random."),
        _flag("--audit", "N", "Also draw N rows from which `estimate` can give an interval."),
        _ORIGINALS,
        _RAY,
    ],
)
_command(
    "estimate MODEL POOL",
    "Estimate the accuracy on a pool.",
    [_REFERENCE, _LABELS, _flag("--from from_", "RUN", "A run of `select --audit`. Repeatable.", multiple=True)],
)
_command(
    "compare MODEL POOL",
    "Score selection methods on a labelled pool.",
    [
        _flag("--methods", "A,B", "Default: all that can run."),
        _flag("--budgets", "N,P%", "Default: 5%,10%,15%,20%."),
        _REFERENCE,
        _flag("--rounds", "N", "Spend each budget in N labelling rounds. Default: 1.", int),
        _LABELS,
        _ORIGINALS,
    ],
)
_command(
    "neurons MODEL DATA",
    "List the sensitive or the excitable neurons.",
    [
        _flag("--kind", "KIND", "sensitive (default) or excitable."),
        _flag("--estimator", "NAME", "For Shapley values: path (default), sampling or exact."),
        _flag("--loss", "NAME", "For Shapley values: log-odds (default) or cross-entropy."),
        _flag("--limit", "N", "Use a sample of N inputs. Default: by the model's cost.", int),
    ],
)
_command(
    "coverage MODEL DATA",
    "Measure how much of the model a set of inputs exercises.",
    [
        _flag("--reference", "DATA", "Ordinary inputs, which set each neuron's usual range.", required=True),
        _flag("--threshold", "X", "For NC. Default: 0.5.", float),
        _flag("--sections", "K", "For KMNC. Default: 100.", int),
        _flag("--top", "K", "For TKNC. Default: 1.", int),
    ],
)
_command(
    "generate MODEL SEEDS",
    "Search for new inputs that break the model.",
    [
        _flag("--eps", "RADIUS", "Stay within this of the seed. Default for images: 8/255."),
        _flag("--norm", "NAME", "For --eps: linf (default) or l2."),
        _flag("--snr", "DB", "Audio: stay above this signal-to-noise ratio. Default: 30.", float),
        _switch("--natural", "Combine natural changes, such as rotation or reverberation."),
        _flag("--method", "NAME", "auto (default), deepsensor, pgd, random, swarm or coverage."),
        _flag("--limit", "N", "Use only the first N seeds.", int),
        _flag("--sample", "N", "Use N seeds, drawn across the data and its classes.", int),
        _flag("--steps", "N", "Search longer or shorter. Default: 10 to 30, by method.", int),
        _flag("--time-limit", "SECONDS", "Stop searching after this long, and keep what was found.", float),
        _RAY,
    ],
)
_command(
    "diagnose MODEL DATA",
    "Look for a backdoor, bad labels and bad training.",
    [_TRAIN, _flag("--effort", "X", "Allow the search for backdoors X times ten minutes.", float)],
)
_command(
    "repair MODEL DATA",
    "Write a repaired copy of the model, judged on held-out data.",
    [
        _flag(
            "--from from_",
            "RUN",
            "A run of select, generate, diagnose or scan. Repeatable.",
            multiple=True,
            required=True,
        ),
        _LABELS,
        _TRAIN,
        _flag("--pool", "POOL", "The selection's pool, if it has moved."),
        _flag("--max-drop", "POINTS", "Write no model if clean accuracy falls by more. Default: 2."),
        _flag("--effort", "X", "Train X times as long. Default: 1.", float),
    ],
)
_command(
    "replay MODEL DATA",
    "Run saved tests against a model, and gate on them.",
    [
        _flag("--baseline", "RUN", "An earlier replay. The gate then counts only regressions."),
        _flag("--max-failures", "N|P%", "Exit with 1 if more than this fail."),
        _flag("--junit", "FILE", "Also write JUnit XML."),
    ],
)
