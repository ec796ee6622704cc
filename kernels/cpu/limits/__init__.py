"""The host's part of an assignment within size limits, whatever device holds the rows."""
