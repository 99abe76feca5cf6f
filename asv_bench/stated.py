"""Peers' times that were recorded separately on an H100 80GB HBM3, and floors. All in microseconds.

A floor is the larger of the bytes over 3.0 TB/s and the operations over 798 TFLOP/s.
"""

# tiny-cuda-nn 2.0: a step, and inference.
FIELDS = {
    "image": (446, 74),
    "volume": (899, 191),
    "rays": (762, 94),
    "large": (3284, 309),
    "small": (43, 12),
    "mlp64": (592, 148),
    "mlp128": (3192, 341),
    "mlp256": (2035, 787),
}
NERFACTO = 3394
# The samples' inputs, outputs and gradients, and 6 bytes a parameter.
NERFACTO_FLOOR = 48
# A step, and inference. Bytes are the batch's, and 36 or 2 for each parameter that it touches.
FIELD_FLOORS = {
    "image": (14.1, 4.7),
    "volume": (140, 10.1),
    "rays": (120, 9.0),
    "large": (795, 46.5),
    "small": (3.7, 0.23),
    "mlp64": (127, 45.8),
    "mlp128": (447, 156),
    "mlp256": (417, 143),
}
# A step, for the variants that touch other parameters than their workload does.
VARIANT_FLOORS = {"volume max_level": 54, "volume four inputs": 185}

# Reading x twice and the outputs' gradient, and writing both results; or three products for each
# weight. An eikonal term doubles x's bytes and the products, and a product in f32 takes six.
NETWORK_FLOORS = {
    "plain": 35,
    "bias": 35,
    "bf16": 35,
    "f32": 76,
    "odd": 43,
    "deep128": 110,
    "deep256": 938,
    "wide_ends": 227,
    "sdf64": 82,
    "sdf256": 589,
    "field512": 1619,
}

# nerfacc 0.5.3's kernels: marching, compositing, and compositing both ways.
RAYS = {
    "4,096": (676, 87, 132),
    "16,384": (694, 149, 233),
    "262,144": (3146, 1563, 2648),
    "16,384 in 3 levels, cone": (972, 155, 240),
}
RAY_SAMPLES = dict(zip(RAYS, (174_750, 681_957, 10_891_692, 607_870), strict=True))
# For each sample. Marching writes its ray and ends. Compositing reads its ends, density and colour
# and writes its weight, transmittance and alpha; going back reads them again, for two gradients.
RAY_FLOORS = (16 / 3e6, 36 / 3e6, 76 / 3e6)
# nerfacc's recipe on our tinycudann drop-in: its training time, and the PSNR that it then has.
RADIANCE = {"lego": (15e6, 32.6), "fox": (15e6, 29.0)}

# The best of spconv 2.3.8, spconv-triton 1.0.0 and ocnn 2.3.3, and the floor:
# forward, then forward and backward.
SPARSE_CONVOLUTIONS = {
    ("lidar", 32): ((80, 18), (448, 43)),
    ("lidar", 64): ((139, 33), (726, 82)),
    ("lidar", 128): ((323, 65), (1607, 172)),
    ("lidar", 256): ((901, 230), (4930, 690)),
    ("room", 32): ((37, 8), (213, 19)),
    ("room", 64): ((68, 15), (341, 37)),
    ("room", 128): ((147, 29), (691, 72)),
    ("room", 256): ((361, 78), (2153, 233)),
    ("surface", 32): ((250, 46), (883, 108)),
    ("surface", 64): ((508, 99), (1963, 297)),
    ("surface", 128): ((1338, 396), (5027, 1188)),
    ("surface", 256): ((3523, 1584), (16248, 4751)),
}
# FlexGEMM at 6dd94a8, with its default algorithm: forward, and forward and backward.
FLEXGEMM = {
    ("lidar", 64): (149, 498),
    ("lidar", 128): (284, 845),
    ("lidar", 256): (776, 2357),
    ("room", 64): (72, 246),
    ("room", 128): (137, 415),
    ("room", 256): (345, 1067),
    ("surface", 64): (463, 1735),
    ("surface", 128): (1066, 3324),
    ("surface", 256): (3493, 11086),
}
# By the surface's coarsening: its channels, then FlexGEMM and the floor for each pass.
WIDE_CONVOLUTIONS = {
    2: (512, (4453, 1855), (12768, 5565)),
    8: (1024, (1625, 515), (4198, 1545)),
    16: (1024, (441, 131), (1176, 393)),
}
# spconv 2.3.8.
KERNEL_MAPS = {"lidar": 386, "room": 229, "surface": 656}
# The coordinates, and 8 bytes a pair.
KERNEL_MAP_FLOORS = {"lidar": 5.7, "room": 2.1, "surface": 29.8}
# The mask, and reading and writing half the rows.
PRUNING_FLOORS = {"lidar": 17.7, "room": 8.0, "surface": 37.1}
# The sum of the convolutions' floors, as for SSD300.
UNET_FLOORS = {"MinkUNet18 autocast": 4186, "MinkUNet34C float32": 7102}
# For each voxel of the synthetic surface, which has 8.75 pairs: the map's and the convolution's.
SCALING_FLOOR = 1.587e-4

# Forward, and forward and backward. Batch norm's count both reads of what a reduction needs twice.
BATCH_NORM_FLOORS = {
    "64x150x150 relu": (369, 983),
    "64x75x75 add relu": (125, 313),
    "128x38x38 add relu": (64, 161),
    "256x38x38 add relu": (128, 321),
}
CONVOLUTION_FLOORS = {
    "64 to 64 at 75": (67, 200),
    "256 to 256 at 38": (273, 820),
    "256 to 512 at 38, stride 2, bias": (137, 410),
}
MAX_POOL_FLOORS = (169, 338)
BOX_FLOORS = {"matching": 10, "detections, classes last": 16, "detections, anchors last": 16}
# Reading the heads, and then writing their gradients too.
LOSS_FLOORS = (63, 127)
# Reading the boxes, scores and classes.
NMS_FLOORS = {"1,000": 0.007, "5,000 in 80 classes": 0.047, "30,000": 0.2}
SSD_FLOOR = 15680
