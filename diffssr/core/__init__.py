"""What every stage uses: errors, atomic writes, progress, `StereoPair` and `Runner`."""
