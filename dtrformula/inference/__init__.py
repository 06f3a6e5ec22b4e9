"""Sandwich, resampling and validation."""
