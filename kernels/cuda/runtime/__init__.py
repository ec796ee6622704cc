"""What every CUDA kernel builds on: compilation, PTX, warps and reading rows."""
