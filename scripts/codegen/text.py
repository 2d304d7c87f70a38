"""Names and phrases."""

import re
from collections.abc import Iterable

from .schema import Argument


def snake_case(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


def camel_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def listed(words: Iterable[str], conjunction: str) -> str:
    """As in "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def help_with_choices(argument: Argument) -> str:
    choices = argument.choices
    return f"{argument.help} One of {listed(choices, 'or')}." if choices else argument.help
