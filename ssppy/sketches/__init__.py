"""`raproj`: random projections of the rows, and the linear models fitted on them."""
