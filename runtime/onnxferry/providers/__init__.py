"""Find the devices that can run a model, prove that they do, and choose among them."""
