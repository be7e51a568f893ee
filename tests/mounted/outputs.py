"""Readers for the documents of the mount: Prometheus text and the HTML page."""

import html.parser
import re

from harness import parse_keyed, wait_until
from harness.unpacked import unpacked

_SAMPLE = re.compile(r'(\w+)(?:\{((?:\w+="(?:[^"\\]|\\[\\"n])*",?)+)\})? (\S+)')
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def prometheus_program(name):
    root = unpacked("prometheus", lambda: ["prometheus", "prometheus-node-exporter"])
    return root / "usr/bin" / name


def _unescape(text):
    return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], text)


def samples(text):
    """A list of (name, labels, value). A line that is no sample or comment fails the test."""
    found = []
    for line in text.split("\n")[:-1]:
        if not line.startswith("#"):
            match = _SAMPLE.fullmatch(line)
            assert match, line
            labels = {key: _unescape(value) for key, value in _LABEL.findall(match[2] or "")}
            found.append((match[1], labels, float(match[3])))
    return found


class Page(html.parser.HTMLParser):
    """A page's tags, attributes and pieces of text. Tags that do not nest fail the test."""

    def __init__(self, source):
        super().__init__()
        self.elements, self.texts, self._open = [], [], []
        self.feed(source)
        self.close()
        assert not self._open

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag not in ("meta", "br"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.texts.append(data)


def advice_of(read, name):
    """Waits for a container's advice. Gives the lines to paste, and the limits that they mean."""
    def advised():
        sizing = parse_keyed(read(f"containers/{name}/sizing"))
        text = read(f"containers/{name}/summary").partition("What to give it")[2]
        limits = {key: sizing[key] for key in ("cpu_limit", "memory_limit_bytes")}
        again = parse_keyed(read(f"containers/{name}/sizing"))
        return limits.items() <= again.items() and (text.split("\n\n")[0].splitlines()[1:], limits)

    return wait_until(advised, f"advice for {name}", timeout=120, interval=1)


def limits_of(read, name):
    sizing = parse_keyed(read(f"containers/{name}/sizing"))
    return {key: sizing[f"current_{key}"] for key in ("cpu_limit", "memory_limit_bytes")}
