"""Arithmetic only, one operation a file. Nothing here imports from the layers above."""
