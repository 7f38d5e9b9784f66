"""Knuckle localisation and matching. The library here needs neither Prefect nor Dask."""
