"""Reading, costing and running exported graphs, with no torch."""
