"""The figures of localisation and matching."""
