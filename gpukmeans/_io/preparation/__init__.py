"""From users' columns to the rows that are clustered.

`raw.py` reads the chosen columns, `learning.py` finds their `Preparation` in streaming passes, and
`prepared.py` applies it, for a fit and for every later query.
"""
