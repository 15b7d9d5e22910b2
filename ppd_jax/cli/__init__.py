"""Flags in, library calls out: one module a command."""
