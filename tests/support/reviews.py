"""Short texts, all different, whose label follows from one word."""

import csv
import json
import random

NOUNS = ["film", "plot", "cast", "score", "ending", "script", "pace", "scene", "hero", "joke"]


def reviews(count, labels=("bad", "good"), seed=1):
    draw = random.Random(seed)
    verdicts = ["dull", "great", "plain", "odd", "long"]
    return [
        {
            "text": " ".join([verdicts[i % len(labels) % 5], *draw.choices(NOUNS, k=7)]),
            "label": labels[i % len(labels)],
        }
        for i in range(count)
    ]


def write_table(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
