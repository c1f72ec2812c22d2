"""Ranking a pool by how likely the model is to be wrong on each input."""
