"""The assignment step: screens that rule centres out, and the exact recheck of the rest."""
