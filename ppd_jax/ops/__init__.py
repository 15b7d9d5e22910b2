"""Pure array functions. Nothing here imports the rest of the package."""
