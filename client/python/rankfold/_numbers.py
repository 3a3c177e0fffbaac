"""Reads a number as the command and the server do."""

import math
import re

ASCII_SPACE = " \t\n\v\f\r"
DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.I)
HEXADECIMAL = re.compile(r"[-+]?0x([0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(p[-+]?[0-9]+)?", re.I)


def parse_number(text: str) -> float | None:
    """None unless it is finite. `float` alone would also take 1_000 and other scripts' digits."""
    text = text.strip(ASCII_SPACE)
    try:
        if HEXADECIMAL.fullmatch(text):
            return float.fromhex(text)
    except OverflowError:
        return None
    return float(text) if DECIMAL.fullmatch(text) and math.isfinite(float(text)) else None
