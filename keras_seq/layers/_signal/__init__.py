"""The layers inside the models of signals. Stored weights are filed under their class names."""
