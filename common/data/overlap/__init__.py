"""Finding records that count twice, where the data is at hand: docs/overlap.md."""
