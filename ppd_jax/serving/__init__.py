"""Using a trained run: recommendations and explanations."""
