#!/usr/bin/python3
"""Prints the summary of a sweep with neural models as a Markdown table, and lists where a network wins."""

import argparse
import csv
import itertools
import math
from pathlib import Path

HEADINGS = {
    "between_error": "Between",
    "prediction_error": "Future",
    "unseen_error": "Unseen",
    "coverage": "Coverage",
    "crps": "CRPS",
    "size": "Size",
}
CONTESTED_KEYS = ("prediction_error", "unseen_error", "crps")
MIN_WINNING_RATIO = 1.1  # a smaller ratio of two scores is a tie


def read_score(row: dict[str, str], key: str) -> float:
    return float(row[key] or math.inf)


def format_cell(row: dict[str, str], key: str, rows: list[dict[str, str]]) -> str:
    if not row[key]:
        return "-"
    text = row[key] if key == "size" else f"{float(row[key]):.3g}"
    is_best = key in CONTESTED_KEYS and read_score(row, key) == min(read_score(other, key) for other in rows)
    return f"**{text}**" if is_best else text


def list_wins(rows: list[dict[str, str]]) -> list[str]:
    closed_form = next(row for row in rows if not row["neural"])
    best_rows = {key: min(rows, key=lambda row: read_score(row, key)) for key in CONTESTED_KEYS}
    return [
        f"`{row['neural']}` ({HEADINGS[key]})"
        for key, row in best_rows.items()
        if MIN_WINNING_RATIO * read_score(row, key) < read_score(closed_form, key)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="of eqfind sweep")
    with (parser.parse_args().output_directory / "summary.csv").open(newline="") as table:
        systems = {
            name: list(rows) for name, rows in itertools.groupby(csv.DictReader(table), lambda row: row["system"])
        }
    print("| System | Model |", " | ".join(HEADINGS.values()), "|\n|---|---|" + "--:|" * len(HEADINGS))
    for name, rows in systems.items():
        for row in rows:
            label = f"`{row['neural']}`" if row["neural"] else "closed form"
            label += " (failed)" if row["failed"] == row["trials"] else ""
            cells = [name if row is rows[0] else "", label, *(format_cell(row, key, rows) for key in HEADINGS)]
            print("|", " | ".join(cells), "|")
    wins = [f"- {name}: {', '.join(models)}" for name, rows in systems.items() if (models := list_wins(rows))]
    print(f"\nNetworks that beat the closed form by a factor of {MIN_WINNING_RATIO} or more:\n")
    print("\n".join(wins or ["- None"]))


if __name__ == "__main__":
    main()
