"""Reads what `trainer compare` prints, and its page."""

import base64
import html.parser
import io
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
from PIL import Image


class PageParser(html.parser.HTMLParser):
    """Builds an element tree, and requires each element to be closed in its place."""

    def __init__(self):
        super().__init__()
        self.tree = ET.TreeBuilder()
        self.open = []

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, {name: value or "" for name, value in attrs})
        self.open.append(tag)
        if tag in ("meta", "img", "input"):
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


ELEMENTS = """html head meta title style body h1 h2 nav main section div label input span p ul li
table thead tbody tr th td details summary figure figcaption header small b i bdi img svg g path
circle text"""
ATTRIBUTES = """lang charset http-equiv content name id class title type checked alt src viewbox
role aria-label d x y cx cy r data-metric data-image width"""


def read_page(path="page.html"):
    """It must be valid UTF-8 without control characters, and neither run nor fetch anything."""
    source = Path(path).read_bytes().decode()
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|url\(|@import", source)
    parser = PageParser()
    parser.feed(source)
    page = parser.tree.close()
    for element in page.iter():
        assert element.tag in ELEMENTS.split() and set(element.attrib) <= set(ATTRIBUTES.split())
    assert all(image.get("src").startswith("data:image/png;base64,") for image in page.iter("img"))
    policy = page.find(".//meta[@http-equiv='Content-Security-Policy']")
    assert policy.get("content").startswith("default-src 'none'; img-src data:;")
    return page


def text(element):
    return "".join(element.itertext())


def of_class(element, *names):
    return [each for each in element.iter() if {*names} <= {*each.get("class", "").split()}]


def section(page, name):
    return page.find(f".//section[@id='{name}']")


def first_table(element):
    lines = element.find(".//tbody")
    return {text(line[0]): [text(cell) for cell in line[1:]] for line in lines}


def printed_table(output, title):
    """Joins the parts of a table that was too wide for one."""
    table = {}
    for block in output.split("\n\n"):
        for line in block.splitlines()[1:] if block.startswith(title) else []:
            name, *cells = re.split(r" {2,}", line.strip())
            table.setdefault(name, []).extend(cells)
    return table


def pixels(element):
    encoded = element.find(".//img").get("src").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded, validate=True))))


class Curve:
    """A curve of the page, read against its chart's tick labels as a person would."""

    def __init__(self, page, run, metric):
        [(self.svg, self.group)] = [
            (svg, group)
            for svg in page.iter("svg")
            for group in of_class(svg, "curve", f"r{run}")
            if group.get("data-metric") == metric
        ]
        self.unit = text(of_class(self.svg, "unit")[0])
        self.is_logarithmic = bool(of_class(self.svg, "scale"))
        self.path = of_class(self.group, "values")[0].get("d")
        self.points = np.array(re.findall(r"[ML]([\d.]+),([\d.]+)", self.path), float)

    def place(self, axis, values):
        def number(label):
            factor = {"%": 0.01, "k": 1e3, "M": 1e6}.get(label[-1])
            return float(label[:-1]) * factor if factor else float(label)

        scale = np.log if axis == "y" and self.is_logarithmic else np.asarray
        ticks = of_class(self.svg, axis)
        line = np.polyfit(
            scale([number(text(tick)) for tick in ticks]),
            [float(tick.get(axis)) for tick in ticks],
            1,
        )
        return np.polyval(line, scale(values))

    def assert_is(self, across, values):
        want = np.column_stack([self.place("x", across), self.place("y", values)])
        assert self.points.shape == want.shape and np.abs(self.points - want).max() < 0.15


def neighbours_of(page):
    """For each query, and each run that has a row: the images and their similarities."""
    found = {}
    for card in of_class(page, "query"):
        found[int(card[0].get("data-image"))] = {
            text(of_class(row, "run")[0]): [
                (int(tile.get("data-image")), float(text(tile.find(".//i"))))
                for tile in of_class(row, "tile")
            ]
            for row in of_class(card, "row")
        }
    return found
