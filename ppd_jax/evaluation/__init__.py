"""Ranks, metrics, baselines and significance."""
