"""The train step, its loop and checkpoints, for any registered model."""
