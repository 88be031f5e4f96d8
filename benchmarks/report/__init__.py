"""The charts and tables of docs/performance.md, drawn from the results."""
