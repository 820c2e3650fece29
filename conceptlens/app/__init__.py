"""The Gradio app, and its export as a Space. Importing this package or `space` does not import Gradio."""

import os
from importlib import import_module

if os.environ.get("SPACES_ZERO_GPU") == "true":
    import_module("spaces")  # ZeroGPU patches torch, and refuses to once anything has asked for CUDA
