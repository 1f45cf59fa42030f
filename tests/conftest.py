"""The tests' programs are tiny, so most of their time is compilation. Ask XLA for less of it."""

import os

os.environ["XLA_FLAGS"] = (
    f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0".strip()
)
# The commands keep compiled programs in the user's home, which tests must leave alone.
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
