"""Clicks that depend on a shop and a price."""

import csv
import random
from pathlib import Path


def write_clicks(path: Path, count: int, seed: int) -> list[dict[str, object]]:
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        shop, price = draw.randrange(6), draw.choice(["", -3, 2**31, *range(20)])
        chance = 0.1 + 0.5 * (shop < 2) + 0.3 * (price in range(8))
        clicked = "yes" if draw.random() < chance else "no"
        rows.append(
            {
                "price": price,
                "shop": f"s{shop}",
                "user_id": draw.randrange(1500),
                "clicked": clicked,
            }
        )
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return rows
