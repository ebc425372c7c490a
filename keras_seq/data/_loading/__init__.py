"""What all loaders share: batching, order and position."""
