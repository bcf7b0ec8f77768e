"""The model matrix, which is never built: its design, its working columns, and arithmetic on blocks of rows."""
