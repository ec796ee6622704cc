"""The records and protocols that all the layers share."""

from . import checkout, forks  # noqa: F401  Both act on import.
