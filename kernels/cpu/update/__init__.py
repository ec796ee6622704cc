"""The update step: exact totals, and the means or medians that follow from them."""
