"""What every part shares and that needs no Keras."""
