#include "pixvox/fields/encoding.h"

#include "pixvox/core/matrix.h"

namespace pixvox::fields {

int checked_width(int64_t width) {
  if (width > most_feature_columns) {
    fail(ErrorKind::config, "the encoding has ", width, " outputs; expected at most ",
         most_feature_columns);
  }
  return width;
}

void fill_padding(const Features& padding, float value, const Stream& stream) {
  const int first = padding.first_column;
  launch(FillColumns{padding.matrix(), first, first + padding.columns, value}, stream);
}

}  // namespace pixvox::fields
