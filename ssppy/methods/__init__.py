"""What users call: one file per function."""
