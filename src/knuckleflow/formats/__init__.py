"""Reading the files of labelling tools and spreadsheets, one module for each format. None of them knows of knuckles."""
