"""Members' holdouts as the judge: each by itself, and all merged. See docs/holdouts.md."""
