"""Trains a signed distance field, and sphere-traces it inside one CuPy kernel.

Usage: python examples/field_in_your_kernel.py OUT.png
"""

import sys

import cupy
from PIL import Image

from pixvox.fields import L2, MLP, Adam, Field, HashGrid, Trainer

SIZE = 512

# No lane may leave early, since the whole warp evaluates the field together.
KERNEL = """
extern "C" __global__ void trace(const void* params, float* depths) {
  float point[3] = {(threadIdx.x + blockIdx.x * blockDim.x + 0.5f) / (gridDim.x * blockDim.x),
                    (blockIdx.y + 0.5f) / gridDim.y, 0};
  for (int step = 0; step < 64; ++step) {
    float distance[1];
    torus(params, point, distance);
    point[2] = fminf(point[2] + distance[0], 1);
  }
  depths[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] = point[2];
}
"""


def distance_to_torus(points: cupy.ndarray) -> cupy.ndarray:
    x, y, z = (points - 0.5).T
    return (cupy.hypot(cupy.hypot(x, y) - 0.3, z) - 0.1)[:, None]


def main(path: str) -> None:
    grid = HashGrid(n_levels=8, log2_hashmap_size=15, base_resolution=4, per_level_scale=1.4)
    field = Field(3, 1, encoding=grid, network=MLP(n_neurons=32, n_hidden_layers=2), device="cuda")
    trainer = Trainer(field, loss=L2(), optimizer=Adam(learning_rate=3e-3, epsilon=1e-15))
    for _ in range(1000):
        points = cupy.random.random((1 << 14, 3), cupy.float32)
        trainer.step(points, distance_to_torus(points))

    source = field.device_function("torus") + KERNEL
    trace = cupy.RawKernel(source, "trace", options=("-std=c++20", "-default-device"))
    depths = cupy.empty((SIZE, SIZE), cupy.float32)
    trace((SIZE // 128, SIZE), (128,), (cupy.from_dlpack(field.working_params), depths))
    Image.fromarray((255 * (1 - depths.clip(0, 1))).astype(cupy.uint8).get()).save(path)


if __name__ == "__main__":
    main(sys.argv[1])
