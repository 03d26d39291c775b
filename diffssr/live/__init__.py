"""The live loop: sources, the stream between them and the outputs."""
