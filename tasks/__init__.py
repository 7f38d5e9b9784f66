"""One module per kind of stage: read inputs, call the library, write outputs."""
