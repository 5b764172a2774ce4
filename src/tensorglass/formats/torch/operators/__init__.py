"""One module for each family of operators. Importing this package registers them all."""
