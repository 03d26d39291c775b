"""What is stored: graphs, engines, bundles and the shipped models."""
