"""The tests' programs are tiny, so most of their time is compilation. Ask XLA for less of it."""

import os
from importlib import metadata

_FLAGS = ["--xla_backend_optimization_level=0"]
if metadata.version("jaxlib").startswith("0.10."):
    # Later versions abort on this flag.
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *_FLAGS]).strip()
# The commands keep compiled programs in the user's home, which tests must leave alone.
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
