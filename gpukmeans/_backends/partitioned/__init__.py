"""Datasets made of datasets: for rows in files, on several GPUs, or on a cluster."""
