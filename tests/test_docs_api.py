"""docs/api.md has every public name, with its true signature, and no other."""

import ast
import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest

import undula
from undula.cli import COMMANDS
from undula.config import FitOptions
from undula.config.solving import SolveOptions
from undula.fields.field import Field
from undula.fields.shape import ShapeField

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
PARTS = [name for name in undula.__all__ if inspect.ismodule(getattr(undula, name))] + ["zarr"]
MODULES = {"undula": undula} | {f"undula.{name}": getattr(undula, name) for name in PARTS}
LISTS = {
    "Commands": COMMANDS,
    "Options of a fit": [each.name for each in fields(FitOptions)],
    "Options of a solve": [each.name for each in fields(SolveOptions)],
}
STORAGE = "kind of read contents to_container from_container export"
CLASSES = {  # Each with the members that only Undula's own packages use.
    "A field": (
        Field,
        f"{STORAGE} subclasses frame model with_weights rounded to check_points query sample "
        "windows gapless outputs",
    ),
    "A shape": (ShapeField, f"{STORAGE} from_occupancy voxels implicit gapless parameter_count"),
    "A module": (undula.Field, "weights networks"),
    "A dataset": (undula.Dataset, f"{STORAGE} tree only fields map rendered"),
    "A scene": (undula.Scene, f"{STORAGE} volume surface"),
    "A camera": (undula.Camera, "may_see"),
    "A Hidden Waves model": (
        undula.waves.HiddenWaves,
        "evaluating recompute encoder pooling generator positions decoder quantiser entropy_model "
        "allocation offset initial_conditions within_budget allocated in_steps restored at_levels",
    ),
}


def sections(text):
    """By heading, the names in its table's first column, each with any arguments."""
    found = {}
    for section in re.split(r"^##+ ", text, flags=re.MULTILINE)[1:]:
        cells = " ".join(re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE))
        found[section.partition("\n")[0]] = dict(re.findall(r"`(\w+)(\(.*?\))?`", cells))
    return found


def names_of(module):
    """Without `__all__`, the functions and classes that it defines."""
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
    return set(getattr(module, "__all__", [name for name in own if name[0] != "_"]))


def members_of(cls):
    """Those that it defines itself, or sets when it is made."""
    names = {*vars(cls), *getattr(cls, "__dataclass_fields__", ())}
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if stored and ast.unparse(node.value) == "self":
            names.add(node.attr)
    return {name for name in names if name[0] != "_"}


def signature(function):
    """Without `self` and annotations. A default that is no literal is an ellipsis."""

    def plain(each):
        literal = isinstance(each.default, int | float | str | tuple | None)
        default = each.default if literal or each.default is each.empty else ...
        return each.replace(annotation=each.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([plain(each) for each in parameters if each.name != "self"])


def faults(listed, owner, public):
    found = [f"{name} is neither listed nor internal" for name in sorted(public - listed.keys())]
    found += [f"{name} is not public" for name in sorted(listed.keys() - public)]
    for name in sorted(public & listed.keys()):
        value, arguments = getattr(owner, name, None), listed[name]
        if arguments or inspect.isroutine(value):
            written = arguments and signature(eval(f"lambda {arguments[1:-1]}: None"))
            if written != signature(value):
                found.append(f"{name}{arguments} should be {name}{signature(value)}")
    return found


LISTED = sections(PAGE.read_text("utf-8"))


def test_every_section_is_checked():
    assert LISTED.keys() == {*MODULES, *CLASSES, *LISTS}


@pytest.mark.parametrize("heading", MODULES)
def test_a_module_is_as_listed(heading):
    assert faults(LISTED[heading], MODULES[heading], names_of(MODULES[heading])) == []


@pytest.mark.parametrize("heading", CLASSES)
def test_a_class_is_as_listed(heading):
    cls, internal = CLASSES[heading]
    assert faults(LISTED[heading], cls, members_of(cls) - set(internal.split())) == []


@pytest.mark.parametrize("heading", LISTS)
def test_commands_and_options_are_as_listed(heading):
    assert LISTED[heading].keys() == set(LISTS[heading])


@pytest.mark.parametrize(
    "cell",
    [
        "`open(path)`",
        "`open(path)`, `blank`",
        "`open(file)`, `blank(shape, channels=1, params=50000, *, seed=0)`",
        "`open(path)`, `blank(shape, channels=1, params=50000, seed=0)`",
        "`open(path)`, `blank(shape, channels=1, params=50000, *, seed=1)`",
        "`open(path)`, `blank(shape, params=50000, channels=1, *, seed=0)`",
        "`open(path)`, `blank(shape, channels=1, params=50000, *, seed=0)`, `close()`",
    ],
)
def test_a_missing_or_wrong_entry_is_found(cell):
    listed = sections(f"## undula\n\n| Name |\n| --- |\n| {cell} | What it is |")["undula"]
    assert len(faults(listed, undula, {"open", "blank"})) == 1
