"""Strict parsers for the three plain formats: a file that breaks its format fails the test."""

import re


class FormatError(Exception):
    """Not an AssertionError, which wait_until would take for "not yet"."""


def _require(holds, fault):
    if not holds:
        raise FormatError(fault)


def _cell(text):
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]+\.[0-9]+", text) else text


def _lines(text):
    _require(text == "" or text.endswith("\n"), f"no final newline: {text[-80:]!r}")
    return text.split("\n")[:-1]


def parse_value(text):
    """An int, a float or "max"."""
    _require(re.fullmatch(r"(-?[0-9]+(\.[0-9]+)?|max)\n", text), f"not a value: {text!r}")
    return _cell(text[:-1])


def parse_keyed(text):
    """A dict. Whatever looks like a number becomes one."""
    pairs = [line.split(" ", 1) for line in _lines(text)]
    _require(all(len(pair) == 2 for pair in pairs), f"a key without a value: {text!r}")
    keyed = {key: _cell(value.lstrip(" ")) for key, value in pairs}
    _require(len(keyed) == len(pairs), f"a repeated key: {text!r}")
    return keyed


def parse_table(text):
    """A list of dicts. Whatever looks like a number becomes one, and "-" becomes None."""
    _require(text, "a table without a header")
    header, *lines = _lines(text)
    columns = header.split()
    rows = [re.split(" +", line.lstrip(" "), maxsplit=len(columns) - 1) for line in lines]
    _require(all(len(row) == len(columns) for row in rows), f"a short row: {text!r}")
    return [{column: None if cell == "-" else _cell(cell) for column, cell in zip(columns, row)}
            for row in rows]


class ParsedReads:
    """For a class whose read(path) gives the text of a file of the mount."""

    def value(self, path):
        return parse_value(self.read(path))

    def keyed(self, path):
        return parse_keyed(self.read(path))

    def table(self, path):
        return parse_table(self.read(path))
