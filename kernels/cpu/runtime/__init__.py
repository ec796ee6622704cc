"""What every CPU kernel builds on: compilation, vectors, threads and reading rows."""
