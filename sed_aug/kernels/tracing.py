"""Whether torch is making a graph of the running code, which a kernel would hide from it."""

import torch

# The public name came with torch 2.3.
is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
