"""Lossless frame coding, and the reference frames that it uses."""
