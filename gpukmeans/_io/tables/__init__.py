"""Users' tables: read as they were saved, turned into numbers, and written back with clusters."""
