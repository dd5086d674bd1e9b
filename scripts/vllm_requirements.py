"""Prints what the installed vLLM needs to render requests: its requirements, less torch's and the GPU's packages."""

import re
from importlib import metadata

LEFT_OUT = (
    r"torch|numba|pynv|flashinfer|apache-tvm|tilelang|nvidia|nvtx|fastsafe|instanttensor|quack|tokenspeed|humming"
)

for requirement in metadata.requires("vllm"):
    if "extra ==" not in requirement and not re.match(LEFT_OUT, requirement, re.IGNORECASE):
        print(requirement)
