"""`mr_regression`: fits of blocks of rows, averaged."""
