"""Stages and a table to checked, frozen arrays."""
