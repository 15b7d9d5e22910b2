"""Timings against rival implementations. The library never imports these."""
