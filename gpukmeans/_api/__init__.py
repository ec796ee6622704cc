"""The public calls and their results: check the call, solve, and hand the answer back."""
