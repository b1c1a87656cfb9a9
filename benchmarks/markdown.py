"""Results as a table for the docs."""

import pandas as pd


def markdown(rows: list[dict[str, str]]) -> str:
    table = pd.DataFrame(rows).fillna("")
    lines = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines) + "\n"
