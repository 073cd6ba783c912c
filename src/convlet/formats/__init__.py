"""Files that hold networks. Each format is a pair of functions from and to a `Model`."""
