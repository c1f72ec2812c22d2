"""Searching near seeds for inputs that the model gets wrong, and for triggers."""
