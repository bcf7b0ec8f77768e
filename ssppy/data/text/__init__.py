"""Delimited text: its layout, its blocks of lines, its cells, and the source made of them."""
