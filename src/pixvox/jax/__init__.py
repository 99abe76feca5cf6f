"""pixvox's fields as JAX functions."""

from pixvox._extras import needing_extra

with needing_extra("jax"):
    from pixvox.jax._field import Field

__all__ = ["Field"]
