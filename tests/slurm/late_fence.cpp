// Preloaded into a rank, it delays by a second the news that its first PMIx fence is over, as a
// busy node does. Open MPI is not ready for messages before then.
#include <dlfcn.h>

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <thread>

namespace {

using Callback = void (*)(int status, void* data);

// PMIx hands a callback only the caller's own data.
Callback delayed = nullptr;

void call_later(int status, void* data) {
  std::fputs("the first fence is late\n", stderr);
  std::thread([status, data] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    delayed(status, data);
  }).detach();
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the name is PMIx's
extern "C" int PMIx_Fence_nb(const void* processes, size_t process_count, const void* settings,
                             size_t setting_count, Callback callback, void* data) {
  if (delayed == nullptr) {
    delayed = callback;
    callback = call_later;
  }
  // A plugin of Open MPI loads the library, so RTLD_NEXT need not see it.
  void* library = dlopen("libpmix.so.2", RTLD_NOW | RTLD_NOLOAD);
  const auto fence = reinterpret_cast<decltype(&PMIx_Fence_nb)>(dlsym(library, "PMIx_Fence_nb"));
  return fence(processes, process_count, settings, setting_count, callback, data);
}
