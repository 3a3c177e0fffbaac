"""Packs the built programs for other machines."""
