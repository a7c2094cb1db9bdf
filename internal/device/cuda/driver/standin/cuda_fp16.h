// Half precision, in place of the toolkit's header.
#pragma once

struct __half { _Float16 value; };
inline float __half2float(__half h) { return h.value; }
inline __half __float2half_rn(float x) { return {_Float16(x)}; }
inline __half __ushort_as_half(unsigned short bits) { return __builtin_bit_cast(__half, bits); }
inline unsigned short __half_as_ushort(__half h) { return __builtin_bit_cast(unsigned short, h); }
