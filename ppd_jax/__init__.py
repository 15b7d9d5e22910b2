"""Next-item recommenders that notice when a user's taste drifts."""
