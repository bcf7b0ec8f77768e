"""`coreset` and `screen_variables`: rows and variables chosen by their sensitivity."""
