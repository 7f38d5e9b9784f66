"""The folder of results that alone decides what is done."""
