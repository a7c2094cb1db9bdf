// Kernels for the tests of the driver layer and of the stand-in. Most have a mistake that a test can switch on.

struct Probe {
  int *out;
  const int *in;
  int n, mistake;
};

extern "C" __global__ void __launch_bounds__(256) probe_double(const Probe p) {
  int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < p.n) p.out[i] = 2 * p.in[i];
}

// Sums 128 numbers in each block. The mistake is to leave out the barrier.
extern "C" __global__ void probe_sum(const Probe p) {
  __shared__ int of_warp[4];
  int sum = p.in[blockIdx.x * 128 + threadIdx.x];
  for (int flip = 16; flip; flip /= 2) sum += __shfl_xor_sync(~0u, sum, flip);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  if (!p.mistake) __syncthreads();
  if (threadIdx.x == 32) p.out[blockIdx.x] = of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

// Reads shared memory at n, of which it has written only the first.
extern "C" __global__ void probe_shared(const Probe p) {
  __shared__ int words[4];
  words[threadIdx.x] = 1;
  __syncthreads();
  p.out[0] = words[p.n];
}

extern "C" __global__ void probe_vector(const Probe p) { p.out[0] = reinterpret_cast<const int4 *>(p.in)->w; }

// Parts a warp: half of it goes to a barrier, and half to another or, with the mistake, to a shuffle.
extern "C" __global__ void probe_diverge(const Probe p) {
  if (threadIdx.x < 16) {
    __syncthreads();
  } else if (p.mistake) {
    p.out[0] = __shfl_xor_sync(~0u, p.n, 1);
  } else {
    __syncthreads();
  }
}
