"""The compiled LSTM and GRU kernel, and its bindings. Without a compiler at install, it is simply not there."""
