"""The tokens that the server hides to score a masked language model, so that losses compare."""

import struct

MASK_PROBABILITY = 0.15
WORD = (1 << 64) - 1


def _mix(x: int) -> int:
    x &= WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB & WORD
    return x ^ x >> 31


def _combine(key: int, value: int) -> int:
    return _mix(_mix(key + 0x9E3779B97F4A7C15) + value)


def _shuffled(index: int, size: int, key: int) -> int:
    half = (size.bit_length() + 1) // 2
    mask = (1 << half) - 1
    while True:
        for turn in range(6):
            low = index & mask
            index = low << half | (index >> half ^ _mix(key + (turn << 32) + low) & mask)
        if index < size:
            return index


def hidden_count(size: int) -> int:
    return max(1, int(MASK_PROBABILITY * size + 0.5))


def evaluation_places(ids: list[int], size: int) -> list[int]:
    """Among the `size` tokens of `ids` that are not special."""
    digest = 0xCBF29CE484222325
    for byte in struct.pack(f"<{len(ids)}i", *ids):
        digest = (digest ^ byte) * 0x100000001B3 & WORD
    # The seed of an evaluation is 0, and its step -1.
    key = _combine(_combine(0, -1), _combine(digest, len(ids)))
    return [_shuffled(index, size, key) for index in range(hidden_count(size))]
