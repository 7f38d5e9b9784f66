"""Images, metadata and labels, read into one table per dataset."""
