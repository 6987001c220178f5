"""What the kernels share: SIMD types, elementary functions, and the cache of compiled code."""
