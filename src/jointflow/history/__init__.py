"""Runs from other schedulers, read in; and all runs, written out."""
