"""Data to try the library on."""

from pathlib import Path

import numpy as np


def watermelon() -> np.ndarray:
    """Watermelon data set 4.0, as (30, 2) float64: density and sugar content.

    From Zhou Zhihua, *Machine Learning* (2016), table 9.1. The book's x1 is row 0. Public copies
    disagree on x2's density; 0.774 is the value that gives the book's means.
    """
    path = Path(__file__).with_name("watermelon.csv")
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2))
