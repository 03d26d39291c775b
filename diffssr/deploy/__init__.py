"""Bundles: making, verifying, costing and reporting on them."""
