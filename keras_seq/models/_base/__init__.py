"""What our models share."""
