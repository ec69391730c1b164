"""One file a provider, with all that is special to it. `providers.registry` lists them."""
