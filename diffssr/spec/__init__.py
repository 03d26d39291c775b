"""What the stages agree on: the graph's contract, the stored formats and the Runner."""
