"""One module for each section of docs/performance.md. Each has a `report` that prints its table."""
