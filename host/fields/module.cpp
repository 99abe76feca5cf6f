#include "pixvox/fields/module.h"

#include "pixvox/core/matrix.h"
#include "pixvox/fields/initialize.h"

namespace pixvox::fields {
namespace {

// Inference goes through a batch in pieces whose features stay in the last-level cache.
int64_t inference_rows(Device device) { return device.is_gpu() ? 1 << 18 : 1 << 16; }

// A workspace holds the features, then their slab scales, then scratch that the encoding and the
// network use in turn.
class WorkspaceLayout {
 public:
  WorkspaceLayout(int64_t rows, int columns, DType dtype)
      : features_{nullptr, dtype, rows, round_up(rows, Features::slab_rows), columns, nullptr},
        scratch_offset_(features_.bytes() +
                        round_up(features_.pitch / Features::slab_rows * sizeof(float), 256)) {}

  template <class NetworkPass>
  int64_t bytes(const Encoding& encoding, const std::optional<MlpShape>& network,
                const Stream& stream) const {
    const int64_t for_network =
        network ? scratch_for(NetworkPass{.shape = *network, .inputs = features_}, stream) : 0;
    return scratch_offset_ + greater(for_network, encoding.scratch_bytes(features_));
  }
  Features features(char* workspace) const {
    Features placed = features_;
    placed.data = workspace;
    return placed;
  }
  float* slab_scales(char* workspace) const {
    return reinterpret_cast<float*>(workspace + features_.bytes());
  }
  char* scratch(char* workspace) const { return workspace + scratch_offset_; }

 private:
  Features features_;
  int64_t scratch_offset_;
};

float initial_bound(const MlpShape& shape, int matrix) {
  const int rows = shape.rows(matrix), columns = shape.columns(matrix);
  if (shape.activation != Activation::sine) return std::sqrt(6.f / (rows + columns));
  return matrix == 0 ? 30.f / columns : std::sqrt(6.f / columns);
}

float* use_if_given(const Array& array, Call& call) {
  return array ? array.use<float>(call) : nullptr;
}

}  // namespace

Module::Module(std::shared_ptr<Encoding> encoding) : encoding_(std::move(encoding)) {}

Module::Module(std::shared_ptr<Encoding> encoding, const MlpOptions& network, int n_outputs)
    : encoding_(std::move(encoding)),
      network_({network, static_cast<int>(round_up(encoding_->width(), MlpShape::alignment)),
                n_outputs}) {
  if (network_->n_inputs == 0)
    fail(ErrorKind::config, "the encoding has no outputs for the network");
}

std::vector<int64_t> Module::matrix_sizes() const {
  std::vector<int64_t> sizes;
  for (int matrix = 0; network_ && matrix <= network_->n_hidden_layers; ++matrix)
    sizes.push_back(network_->rows(matrix) * network_->columns(matrix));
  return sizes;
}

bool Module::accepts(DType params, Device device) const {
  if (!device.is_gpu()) return params == DType::f32;
  return params == DType::f16 || (params == DType::f32 && !network_);
}

void Module::initialize(uint64_t seed, const Array& params, const Stream& stream) const {
  Call call(stream);
  float* out = params.use<float>(call);
  Pcg32 generator(seed);
  for (int matrix = 0; network_ && matrix <= network_->n_hidden_layers; ++matrix) {
    const int rows = network_->rows(matrix), columns = network_->columns(matrix);
    const float bound = initial_bound(*network_, matrix);
    launch(Initialize{Initialize::Kind::matrix, generator, bound, rows * columns,
                      out + network_->offset(matrix)},
           stream);
    generator.skip(rows * columns);
  }
  encoding_->initialize(generator, out + n_matrix_params(), stream);
}

const char* Module::encoding_params(const Array& params) const {
  return static_cast<const char*>(params.view.data) +
         n_matrix_params() * info(params.view.dtype).size;
}

void Module::inference(const Array& inputs, const Array& params, const Array& out,
                       const Stream& stream) const {
  const int64_t rows = inputs.view.shape[0];
  if (rows == 0) return;
  Call call(stream);
  const float* all_inputs = inputs.use<float>(call);
  const void* weights = params.use(call);
  float* all_outputs = out.use<float>(call);

  const int64_t piece = lesser(rows, inference_rows(stream.device));
  const WorkspaceLayout layout(piece, feature_columns(), params.view.dtype);
  const int64_t bytes = layout.bytes<MlpForward>(*encoding_, network_, stream);
  char* workspace = Array::empty({bytes}, DType::u8, stream, "a batch's features").use<char>(call);

  Features features = layout.features(workspace);
  for (int64_t begin = 0; begin < rows; begin += piece) {
    features.rows = lesser(piece, rows - begin);
    encoding_->forward({all_inputs + begin * n_inputs(), encoding_params(params), features,
                        layout.scratch(workspace)},
                       stream);
    float* outputs = all_outputs + begin * n_outputs();
    if (network_) {
      launch(MlpForward{*network_, weights, features, outputs, layout.scratch(workspace)}, stream);
    } else {
      launch(TrimAndCast{features.matrix(),
                         Matrix::row_major(outputs, DType::f32, features.rows, n_outputs())},
             stream);
    }
  }
}

int64_t Module::backward_workspace_bytes(int64_t rows, DType params, const Stream& stream) const {
  DeviceScope scope(stream.device);
  return WorkspaceLayout(rows, feature_columns(), params)
      .bytes<MlpBackward>(*encoding_, network_, stream);
}

void Module::backward(const Backward& pass, const Array& workspace, const Stream& stream) const {
  Call call(stream);
  const int64_t rows = pass.inputs.view.shape[0];
  float* loss = use_if_given(pass.loss, call);
  if (rows == 0) return launch(ZeroBytes{loss, loss ? pass.loss.bytes() : 0}, stream);

  const float* inputs = pass.inputs.use<float>(call);
  const void* weights = pass.params.use(call);
  float* targets = pass.targets.use<float>(call);
  float* param_gradient = use_if_given(pass.param_gradient, call);
  char* memory = workspace.use<char>(call);
  const WorkspaceLayout layout(rows, feature_columns(), pass.params.view.dtype);

  EncodingPass encoded{inputs, encoding_params(pass.params), layout.features(memory),
                       layout.scratch(memory)};
  Features& features = encoded.features;
  if (network_) {
    encoding_->forward(encoded, stream);
    if (features.dtype == DType::f16) features.slab_scales = layout.slab_scales(memory);
    const Objective objective{pass.loss_type, targets, use_if_given(pass.densities, call),
                              1 / static_cast<float>(rows * n_outputs())};
    launch(MlpBackward{*network_, weights, features, objective, param_gradient, loss,
                       layout.scratch(memory)},
           stream);
  } else {
    launch(
        TrimAndCast{Matrix::row_major(targets, DType::f32, rows, n_outputs()), features.matrix()},
        stream);
  }

  encoding_->backward(encoded, param_gradient ? param_gradient + n_matrix_params() : nullptr,
                      use_if_given(pass.input_gradient, call), stream);
}

}  // namespace pixvox::fields
