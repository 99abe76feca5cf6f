// The operations that are a plain loop over their `element`. On a GPU each thread computes one
// element at a time. The loops are kept out of the operations' own headers because NVRTC compiles
// some of those.
#pragma once

#include "pixvox/core/dtype.h"
#include "pixvox/fields/basis.h"
#include "pixvox/fields/composite.h"
#include "pixvox/fields/layer.h"
#include "pixvox/fields/loss_pass.h"
#include "pixvox/fields/optimizer_rules.h"

namespace pixvox::fields {

template <class Functions>
void loop(const Expand<Functions>& op, auto loops) {
  with_number_type(op.samples, [&](auto number) {
    loops.soa(op.samples.features.rows, op.functions.n_groups(op.samples.n_dims), op, number);
  });
}

void loop(const ExpandInPairs& op, auto loops) {
  with_model_type(op.samples.features.values.dtype, [&](auto value) {
    loops.soa(op.samples.features.rows, op.samples.n_dims, op, value);
  });
}

template <class Functions>
void loop(const ExpansionGradient<Functions>& op, auto loops) {
  with_number_type(op.samples, [&](auto number) {
    loops.soa(op.samples.features.rows, op.samples.n_dims, op, number);
  });
}

void loop(const AddColumns& op, auto loops) { loops.aos(op.rows, op.count, op); }

void loop(const ReduceFeatures& op, auto loops) {
  with_number_type(op.out, [&](auto number) {
    loops.soa(op.out.features.rows, op.out.features.columns, op, number);
  });
}

void loop(const AddFeatures& op, auto loops) { loops.soa(op.to.rows, op.to.columns, op); }

void loop(const Activate& op, auto loops) {
  with_number_type(op.out.n_parts, [&](auto number) {
    loops.linear(op.pre_activations.values.n_values(), op, number);
  });
}

void loop(const ThroughActivation& op, auto loops) {
  with_number_type(op.gradient.n_parts, [&](auto number) {
    loops.linear(op.pre_activations.values.n_values(), op, number);
  });
}

void loop(const Perturb& op, auto loops) { loops.aos(op.rows, op.columns, op); }

void loop(const CopyWeights& op, auto loops) { loops.linear(op.count, op); }

void loop(const PlaceSteps& op, auto loops) { loops.linear(op.part.n_steps, op); }

// clang-format off
#define PIXVOX_FIELD_LOOPS(X) \
  X(Expand<Basis>) X(Expand<PlacedFormula>) X(ExpandInPairs) X(ExpansionGradient<Basis>) \
  X(ExpansionGradient<PlacedFormula>) X(AddColumns) X(ReduceFeatures) X(AddFeatures) X(Activate) \
  X(ThroughActivation) X(Perturb) X(CopyWeights) X(PlaceSteps)
// clang-format on

}  // namespace pixvox::fields
