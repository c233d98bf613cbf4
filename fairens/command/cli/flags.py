"""What the commands' parsers share."""

from argparse import ArgumentParser
from typing import Any

FORMATS = ("pdf", "tex")


def command(
    commands: Any, name: str, function: object, text: str, **options: Any
) -> ArgumentParser:
    """Add a command. Its ``function`` takes the parsed flags, and may return an exit status."""
    description = f"{text[0].upper()}{text[1:]}."
    sub = commands.add_parser(name, help=text, description=description, **options)
    sub.set_defaults(command=function)
    return sub


def whole(text: str) -> int:
    """A whole number from 0 up, for argparse."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def positive(text: str) -> int:
    """A whole number above 0, for argparse."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
