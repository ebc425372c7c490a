"""The compiled kernels, and their bindings. Without a compiler at install, they are simply not there."""
