"""What this machine has, and how fast and how right it runs."""
