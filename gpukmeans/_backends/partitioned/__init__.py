"""Engines made of engines: for rows in files, on several GPUs, or on a cluster."""
