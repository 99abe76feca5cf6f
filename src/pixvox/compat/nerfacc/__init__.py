"""nerfacc 0.5.3 over `pixvox.rays`. `pip install ./packaging/nerfacc` gives it its own name."""

from pixvox._extras import needing_extra

with needing_extra("torch"):
    from pixvox.compat.nerfacc import cameras
    from pixvox.compat.nerfacc.data_specs import RayIntervals, RaySamples
    from pixvox.compat.nerfacc.estimators.occ_grid import OccGridEstimator
    from pixvox.compat.nerfacc.estimators.prop_net import PropNetEstimator
    from pixvox.compat.nerfacc.grid import ray_aabb_intersect, traverse_grids
    from pixvox.compat.nerfacc.losses import distortion
    from pixvox.compat.nerfacc.pack import pack_info
    from pixvox.compat.nerfacc.pdf import importance_sampling, searchsorted
    from pixvox.compat.nerfacc.scan import (
        exclusive_prod,
        exclusive_sum,
        inclusive_prod,
        inclusive_sum,
    )
    from pixvox.compat.nerfacc.volrend import (
        accumulate_along_rays,
        render_transmittance_from_alpha,
        render_transmittance_from_density,
        render_visibility_from_alpha,
        render_visibility_from_density,
        render_weight_from_alpha,
        render_weight_from_density,
        rendering,
    )

__version__ = "0.5.3"

__all__ = [
    "OccGridEstimator",
    "PropNetEstimator",
    "RayIntervals",
    "RaySamples",
    "accumulate_along_rays",
    "cameras",
    "distortion",
    "exclusive_prod",
    "exclusive_sum",
    "importance_sampling",
    "inclusive_prod",
    "inclusive_sum",
    "pack_info",
    "ray_aabb_intersect",
    "render_transmittance_from_alpha",
    "render_transmittance_from_density",
    "render_visibility_from_alpha",
    "render_visibility_from_density",
    "render_weight_from_alpha",
    "render_weight_from_density",
    "rendering",
    "searchsorted",
    "traverse_grids",
]
