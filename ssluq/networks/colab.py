"""Lets flax 0.11.2 run on jax 0.11, the pair that Colab has. Delete it when flax's floor is 0.12.8.

That flax calls a function which jax has moved, so no linen module works until it is redirected.
"""

from flax.core import tracers
from jax.extend.core import get_opaque_trace_state


def mend_flax() -> None:
    """Changes nothing where flax already works."""
    try:
        tracers.current_trace()
    except AttributeError:
        tracers.current_trace = get_opaque_trace_state
