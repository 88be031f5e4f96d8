"""Redraw the charts and rewrite the tables of docs/performance.md from the results. Needs matplotlib."""

import argparse
from pathlib import Path

from benchmarks.measure import RESULTS, read_results
from benchmarks.report.charts import CHARTS, draw
from benchmarks.report.tables import PAGE, with_tables


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--page", type=Path, default=PAGE, help="the charts go in charts/ beside it")
    arguments = parser.parse_args()
    results, page = read_results(arguments.results), arguments.page
    page.write_text(with_tables(page.read_text(encoding="utf-8"), results), encoding="utf-8")
    for suite in CHARTS:
        if suite in results:
            draw(suite, results[suite], page.parent / "charts" / f"{suite}.svg")
        else:
            print(f"no results of {suite}")


if __name__ == "__main__":
    main()
