// Everything that is compiled once for each vector width. That is why these headers have no include guards.

// Building blocks.
#include "vectors.h"
#include "tiles.h"
#include "activations.h"
#include "convolution.h"

// Operations. Each has a namespace of its own, and a binding of the same name in the folder above.
#include "batch_norm.h"
#include "interactions.h"
#include "kernel_bank.h"
#include "pooled_convolution.h"
#include "recurrence.h"
#include "whitening.h"
