"""One file a kind of data set. `data.loading` lists them."""
