"""The fit of all rows: `glm`, and what `refine()` and `mr_regression` end in."""
