"""Writes a picture of a line of text, and a recogniser's characters, for the `read_line` example.

Usage: printed_line.py RECOGNISER.onnx TEXT FOLDER
"""

import sys
from pathlib import Path

import onnx
from PIL import Image, ImageDraw

model, text, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
properties = {entry.key: entry.value for entry in onnx.load(model).metadata_props}
(folder / "characters.txt").write_text(properties["character"], "utf-8")
line = Image.new("RGB", (24 * len(text), 64), "white")
ImageDraw.Draw(line).text((6, 6), text, "black", font_size=42)
line.save(folder / "line.png")
