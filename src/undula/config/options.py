"""Dataclasses of options. A field declares its rules and its help once, for checks and flags."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, Self

from undula.errors import UndulaError


def option(kind: Any, metavar: str | None, help: str, default: Any = None, **rules: Any) -> Any:
    """`kind` is a type or a parser. The rules are `choices`, or `least` or `above`, and `most`."""
    return field(default=default, metadata={"type": kind, "metavar": metavar, "help": help} | rules)


def parse_names(given: Any) -> list[str]:
    """From one name or several, in their order."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise UndulaError(f"{given!r} is not a name or a list of names; give them as text.")
    return list(dict.fromkeys(names))


class Options:
    """The base of a frozen dataclass of `option` fields, which it checks and parses."""

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """From a caller's keywords."""
        known = [each.name for each in fields(cls)]  # type: ignore[arg-type]
        if unknown := options.keys() - known:
            raise UndulaError(f"There is no option {min(unknown)}; choose from {', '.join(known)}.")
        return cls(**options)

    def __post_init__(self: Any) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, _checked(each.name, value, each.metadata))


def _checked(name: str, value: Any, rules: Any) -> Any:
    kind = rules["type"]
    if choices := (True, False) if kind is bool else tuple(rules.get("choices", ())):
        if value not in choices:
            raise UndulaError(f"{name} is {value!r}; choose one of {', '.join(map(str, choices))}.")
    elif kind in (int, float):
        above, most = rules.get("above", -math.inf), rules.get("most", 1e300)
        number = isinstance(value, Integral if kind is int else Real) and type(value) is not bool
        if not number or not above < value <= most or value < rules.get("least", above):
            words = {"above": "above", "least": "of at least", "most": "and at most"}
            limits = "".join(f" {words[key]} {rules[key]:,}" for key in words if key in rules)
            raise UndulaError(
                f"{name} is {value!r}; give a {'whole ' * (kind is int)}number{limits}."
            )
    return kind(value)
