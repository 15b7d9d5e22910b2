"""The papers' results tables, rebuilt from flagfiles."""
