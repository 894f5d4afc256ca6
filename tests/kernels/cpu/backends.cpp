// The CPU back end joins the operation tests, once for each instruction set that it was built for.
#include <hwy/targets.h>

#include "kernels/cpu/backend.h"
#include "tests/kernels/cases.h"

namespace simclr::test {

std::vector<BackendUnderTest> backends_under_test() {
  const auto on = [](int64_t wanted) {
    return [wanted](std::string& why_not) -> std::unique_ptr<Backend> {
      hwy::SetSupportedTargetsForTest(0);
      const int64_t targets = hwy::SupportedTargets() & wanted;
      if (targets == 0) {
        why_not = "this processor lacks the instruction set";
        return nullptr;
      }
      hwy::SetSupportedTargetsForTest(targets);
      return make_cpu_backend(3);
    };
  };
#if HWY_ARCH_X86
  return {
      {"avx512", on(HWY_AVX3)}, {"avx2", on(HWY_AVX2)}, {"scalar", on(HWY_SCALAR | HWY_EMU128)}};
#else
  return {{"native", on(HWY_TARGETS)}};
#endif
}

}  // namespace simclr::test
