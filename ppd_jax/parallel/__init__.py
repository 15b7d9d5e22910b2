"""Hosts, the device mesh, and arrays laid over it."""
