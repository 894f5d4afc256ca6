// Highway's names for a file that is compiled once for each instruction set. Include it after
// hwy/foreach_target.h; it has no include guard because each pass needs it.
#include <hwy/highway.h>

namespace simclr::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
// At most as wide as the multiple that channel counts keep to, so a loop over them has no tail.
using Channels = hn::CappedTag<float, 8>;

}  // namespace simclr::cpu::HWY_NAMESPACE
