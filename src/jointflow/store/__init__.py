"""Where datasets, code, checkpoints and outputs are kept, and how they get there and back."""
