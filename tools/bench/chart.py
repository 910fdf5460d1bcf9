"""Draws the README's chart: bars of speed, beside a line for the faster peer."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

COLOURS = ("#9ecae1", "#08519c")
LEFT, TOP, BAR, GAP = 200, 48, 11, 8
# The pixels for a lead of 1, and the longest bar in such units.
UNIT, LONGEST = 200, 2.5


def draw(leads: dict[str, dict[str, float]], path: Path) -> None:
    """`leads` has, for each input, the lead of each of pdc's backends."""
    backends = list(next(iter(leads.values())))
    pitch = len(backends) * BAR + GAP
    width, height = LEFT + round(LONGEST * UNIT) + 50, TOP + pitch * len(leads)
    style = {"font-family": "sans-serif", "font-size": "11", "viewBox": f"0 0 {width} {height}"}
    svg = Element("svg", style, xmlns="http://www.w3.org/2000/svg", width=str(width))

    def box(x: float, y: float, across: float, down: float, fill: str) -> None:
        sizes = {"x": x, "y": y, "width": across, "height": down}
        SubElement(svg, "rect", {key: f"{size:.0f}" for key, size in sizes.items()}, fill=fill)

    def label(x: float, y: float, text: str, anchor: str = "start") -> None:
        SubElement(svg, "text", {"text-anchor": anchor}, x=f"{x:.0f}", y=f"{y:.0f}").text = text

    box(0, 0, width, height, "white")
    for number, backend in enumerate(backends):
        box(LEFT + 130 * number, 8, BAR, BAR, COLOURS[number])
        label(LEFT + 130 * number + BAR + 5, 18, f"pdc with {backend}")
    label(LEFT + UNIT, TOP - 10, "speed of the faster of ONNX Runtime and OpenVINO", "middle")
    for row, (name, bars) in enumerate(leads.items()):
        label(LEFT - 8, TOP + row * pitch + pitch / 2, name, "end")
        for number, lead in enumerate(bars.values()):
            top, length = TOP + row * pitch + number * BAR, min(lead, LONGEST) * UNIT
            box(LEFT, top, length, BAR - 1, COLOURS[number])
            label(LEFT + max(length, UNIT) + 5, top + BAR - 2, f"{lead:.2f}×")
    box(LEFT + UNIT, TOP - 6, 1, height - TOP, "black")
    indent(svg)
    ElementTree(svg).write(path, encoding="utf-8")
