"""Study files: their schema, their recipes, and how they are read."""
