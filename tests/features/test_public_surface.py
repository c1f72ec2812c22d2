"""Each public function is typed and documented, and its example runs."""

import doctest
import inspect
import pickle
import re
import shutil
from pathlib import Path
from typing import Literal, get_args, get_origin

import grimp
import pytest
from released import project

import sorespot
from sorespot.core.runs.options import Common, naming_parameters
from sorespot.features import COMMANDS
from sorespot.features.select.methods import METHODS, Method


def documented_in(thing):
    entries = re.findall(r"^([\w, ]+) : ", inspect.getdoc(thing), re.M)
    return [name for entry in entries for name in entry.split(", ")]


def test_every_command_and_its_result_are_public():
    results = {inspect.signature(getattr(sorespot, name)).return_annotation for name in COMMANDS}
    assert set(sorespot.__all__) == {"InputError", "Result", *COMMANDS, *(kind.__name__ for kind in results)}
    assert all(getattr(sorespot, kind.__name__) is kind and issubclass(kind, sorespot.Result) for kind in results)


def test_the_core_imports_no_feature_even_for_its_types():
    graph = grimp.build_graph("sorespot", cache_dir=None)
    core = graph.find_descendants("sorespot.core")
    imported = {module for one in core for module in graph.find_modules_directly_imported_by(one)}
    assert imported <= {"sorespot.core", *core}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_parameter_is_typed_and_documented(name):
    function = getattr(sorespot, name)
    parameters = {key: value for key, value in inspect.signature(function).parameters.items() if key != "common"}
    assert documented_in(function) == list(parameters)
    assert "**common" in function.__doc__
    assert not [key for key, value in parameters.items() if str(value.annotation) == "typing.Any"]


def test_every_common_option_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text("utf-8")
    assert sorted(documented_in(Common)) == sorted(Common.__annotations__)
    assert not [name for name in Common.__annotations__ if f"`{name}`" not in page]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_and_the_docstring_name_every_choice_of_a_literal(name):
    function = getattr(sorespot, name)
    helps = {usage.split()[0]: text for usage, text in COMMANDS[name].get("flags", {}).items()}
    for key, parameter in inspect.signature(function).parameters.items():
        if get_origin(parameter.annotation) is Literal:
            for choice in get_args(parameter.annotation):
                assert choice in re.findall(r"[\w-]+", helps[f"--{key}"])
                assert f'"{choice}"' in function.__doc__


def test_an_error_names_the_parameter_in_python_and_the_flag_in_the_shell(cli):
    with pytest.raises(sorespot.InputError, match=r"^`max_failures` is -1\."):
        sorespot.replay("model.toml", "suite", max_failures=-1)
    assert "error: --max-failures is -1." in cli("replay", "model.toml", "suite", "--max-failures=-1", status=2).stderr


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Give --from, or (--batch-size).", "Give `from_`, or (`batch_size`)."),
        ("Run `select --seed 1`, with --seed.", "Run `select --seed 1`, with `seed`."),
        ('models--out/--seed has "--out"', 'models--out/--seed has "--out"'),
        ("Use tf2onnx, as --out-file", "Use tf2onnx, as --out-file"),
    ],
)
def test_only_a_commands_own_flags_become_parameters(written, shown):
    def command(from_=None):
        raise sorespot.InputError(written)

    with pytest.raises(sorespot.InputError) as raised:
        naming_parameters(command)()
    assert str(raised.value) == shown


def test_a_public_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(sorespot.select)) is sorespot.select


def test_every_selection_method_has_a_function():
    assert tuple(METHODS) == get_args(Method)


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.slow) if n == "demo" else n for n in COMMANDS])
def test_the_example_runs(name, tmp_path):
    shutil.copytree(Path(project.__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    project.write_data()
    example = doctest.DocTestParser().get_doctest(
        getattr(sorespot, name).__doc__, {"sorespot": sorespot}, name, None, 0
    )
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
