"""Choosing the registered version that is in production: `policy` moves the champion alias if `gate` agrees.

This file imports nothing, so that `ftn --help` can show the default below at once.
"""

TOLERANCE = 0.05
"""How far a candidate may score below the champion, by default. It is in units of the score."""
