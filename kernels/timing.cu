// Keeps a stream waiting while the host queues timed work behind it, so the host's own delays are not timed.
#include "access.cuh"

KERNEL hold(u64 cycles) {
#ifdef __CUDACC__
    for (long long start = clock64(); (u64)(clock64() - start) < cycles;) {}
#endif
}
