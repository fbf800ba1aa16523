"""Figures as Markdown."""


def rounded(value: float) -> str:
    """To three significant digits, or to a whole number."""
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def table(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *body = ([title.ljust(first), *map(str.rjust, cells, widths)] for title, *cells in rows)
    rule = ["-" * first, *(":".rjust(width, "-") for width in widths)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))
