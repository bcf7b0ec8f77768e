"""R's formula dialect on formulaic, and the design that turns rows into X, y and an offset."""
