"""Detectors in each of their formats."""
