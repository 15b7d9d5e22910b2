"""One file a model, and the registry that names them."""
