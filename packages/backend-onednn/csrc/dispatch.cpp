#include "dispatch.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace qcore {

extern const Kernels portable_kernels, avx2_kernels, avx_vnni_kernels, avx512_vnni_kernels;

std::vector<const Kernels*> supported_kernels() {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  unsigned features = 0, unused;  // Older clang has no name for AVX-VNNI.
  __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
#endif
  const struct {
    const Kernels& kernels;
    bool supported;
  } table[] = {
      {portable_kernels, true},
#ifdef __x86_64__
      {avx2_kernels, avx2},
      {avx_vnni_kernels, avx2 && (features & bit_AVXVNNI)},
      {avx512_vnni_kernels, avx512 && __builtin_cpu_supports("avx512vnni")},
#endif
  };
  std::vector<const Kernels*> found;
  for (const auto& row : table) {
    if (row.supported) found.push_back(&row.kernels);
  }
  return found;
}

}  // namespace qcore
