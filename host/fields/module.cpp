#include "pixvox/fields/module.h"

#include "pixvox/core/matrix.h"
#include "pixvox/fields/initialize.h"

namespace pixvox::fields {
namespace {

// Inference goes through a batch in pieces whose features stay in the last-level cache.
int64_t inference_rows(Device device) { return device.is_gpu() ? 1 << 18 : 1 << 16; }

// A workspace holds the features, then their slab scales, then the network's scratch.
class WorkspaceLayout {
 public:
  WorkspaceLayout(int64_t rows, int columns, DType dtype)
      : features_{nullptr, dtype, rows, round_up(rows, Features::slab_rows), columns, nullptr},
        scales_offset_(aligned(features_.pitch * round_up(columns, 2) * info(dtype).size)),
        scratch_offset_(scales_offset_ +
                        aligned(features_.pitch / Features::slab_rows * sizeof(float))) {}

  int64_t bytes(int64_t scratch_bytes) const { return scratch_offset_ + scratch_bytes; }
  Features features(char* workspace = nullptr) const {
    Features placed = features_;
    placed.data = workspace;
    return placed;
  }
  float* slab_scales(char* workspace) const {
    return reinterpret_cast<float*>(workspace + scales_offset_);
  }
  void* scratch(char* workspace) const { return workspace + scratch_offset_; }

 private:
  static int64_t aligned(int64_t bytes) { return round_up(bytes, 256); }

  Features features_;
  int64_t scales_offset_, scratch_offset_;
};

float* use_if_given(const Array& array, Call& call) {
  return array ? array.use<float>(call) : nullptr;
}

}  // namespace

Module::Module(std::shared_ptr<Encoding> encoding) : encoding_(std::move(encoding)) {}

Module::Module(std::shared_ptr<Encoding> encoding, const MlpOptions& network, int n_outputs)
    : encoding_(std::move(encoding)),
      network_({network, static_cast<int>(round_up(encoding_->width(), MlpShape::alignment)),
                n_outputs}) {}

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
    const float bound = std::sqrt(6.f / (rows + columns));
    launch(Initialize{Initialize::Kind::matrix, generator, bound, rows * columns,
                      out + network_->offset(matrix)},
           stream);
    generator.skip(rows * columns);
  }
  encoding_->initialize(generator, out + n_matrix_params(), stream);
}

const void* Module::encoding_params(const Array& params) const {
  return static_cast<const char*>(params.view.data) +
         n_matrix_params() * info(params.view.dtype).size;
}

void Module::encode(const float* inputs, const Array& params, const Features& out,
                    const Stream& stream) const {
  encoding_->forward(inputs, encoding_params(params), out, stream);
  launch(FillColumns{out.matrix(), encoding_->width(), out.columns, encoding_->padding_value()},
         stream);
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
  const int64_t scratch_bytes =
      network_ ? scratch_for(MlpForward{.shape = *network_, .inputs = layout.features()}, stream)
               : 0;
  char* workspace =
      Array::empty({layout.bytes(scratch_bytes)}, DType::u8, stream, "a batch's features")
          .use<char>(call);

  Features features = layout.features(workspace);
  for (int64_t begin = 0; begin < rows; begin += piece) {
    features.rows = lesser(piece, rows - begin);
    encode(all_inputs + begin * n_inputs(), params, features, stream);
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
  const WorkspaceLayout layout(rows, feature_columns(), params);
  return layout.bytes(
      network_ ? scratch_for(MlpBackward{.shape = *network_, .inputs = layout.features()}, stream)
               : 0);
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

  Features features = layout.features(memory);
  if (network_) {
    encode(inputs, pass.params, features, stream);
    if (features.dtype == DType::f16) features.slab_scales = layout.slab_scales(memory);
    const Objective objective{pass.loss_type, targets, 1 / static_cast<float>(rows * n_outputs())};
    launch(MlpBackward{*network_, weights, features, objective, param_gradient, loss,
                       layout.scratch(memory)},
           stream);
  } else {
    launch(
        TrimAndCast{Matrix::row_major(targets, DType::f32, rows, n_outputs()), features.matrix()},
        stream);
  }

  if (param_gradient) {
    encoding_->add_param_gradient(inputs, features, param_gradient + n_matrix_params(), stream);
  }
  if (pass.input_gradient) {
    encoding_->input_gradient(inputs, encoding_params(pass.params), features,
                              pass.input_gradient.use<float>(call), stream);
  }
}

}  // namespace pixvox::fields
