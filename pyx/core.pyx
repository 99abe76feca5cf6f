# cython: language_level=3
# cython: auto_pickle=False, autotestdict=False
# cython: c_string_type=unicode, c_string_encoding=utf8
"""The extension types of pixvox. Private: import them from `pixvox` and its subpackages."""

# One module, so that there is one CUDA runtime, one pool and one set of threads.
include "core/errors.pyx"
include "core/log.pyx"
include "core/device.pyx"
include "core/stream.pyx"
include "core/graph.pyx"
include "core/array.pyx"
include "core/frameworks.pyx"
include "core/arguments.pyx"
include "core/frame.pyx"
include "core/memory.pyx"
include "core/matrix.pyx"
include "core/kernel.pyx"
include "fields/encoding.pyx"
include "fields/model.pyx"
include "fields/module.pyx"
include "fields/optimizer.pyx"
include "fields/trainer.pyx"
include "fields/image.pyx"
include "sparse/row_map.pyx"
include "sparse/features.pyx"
include "sparse/sites.pyx"
include "sparse/manager.pyx"
