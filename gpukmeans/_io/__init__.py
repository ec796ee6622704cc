"""Users' arrays, tables and files on the way in, and models and checkpoints on the way out."""
