"""The papers' tables, comparison methods and speed. Run one as `python -m benchmarks.NAME`."""
