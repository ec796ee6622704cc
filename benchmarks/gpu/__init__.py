"""The GPU tests and benchmarks, as one command: `python -m benchmarks.gpu`."""
