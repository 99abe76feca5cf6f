// What the files that make sites and kernel maps have in common.
#pragma once

#include "pixvox/sparse/site_list.h"

namespace pixvox::sparse {

Array upload(const Words& words, Scratch scratch);
// For SortIntoTiles. The further an offset reaches, the fewer rows have it, and the higher its bit.
Words key_bits_of(const Offsets& offsets, int columns);
void require_small_table(int64_t rows, int volume);

}  // namespace pixvox::sparse
