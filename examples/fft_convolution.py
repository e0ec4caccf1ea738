"""Reverb on the left channels of stereo clips: a library's FFT around a kernel on a strided spectrum."""

import numpy as np

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = """
#include <cuda/std/complex>
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;
using complex64 = cuda::std::complex<float>;

__global__ void multiply(view<complex64, 2> spectrum, view<const complex64, 2> gain) {
  cuda_mdspan::transform(spectrum, [](complex64 z, complex64 g) { return z * g; }, spectrum, gain);
}
"""
multiply = cm.Module(SOURCE, target=target).get_kernel("multiply")

CLIPS, SAMPLES, TAPS = 8, 3585, 512
LENGTH = SAMPLES + TAPS - 1  # Long enough that the convolution does not wrap around.
random = np.random.default_rng(0)
sound = random.standard_normal((CLIPS, SAMPLES, 2), np.float32)
room = (random.standard_normal(TAPS) * np.exp(-np.arange(TAPS) / 80)).astype(np.float32)

spectrum = xp.fft.rfft(xp.asarray(sound), LENGTH, axis=1)
left = spectrum[:, :, 0]
gain = xp.broadcast_to(xp.fft.rfft(xp.asarray(room), LENGTH), left.shape)
multiply.grid_stride(left.size)(left, gain)  # It is ordered with both FFTs, so nothing has to wait.
result = to_numpy(xp.fft.irfft(spectrum, LENGTH, axis=1))

expected = [np.convolve(clip, room.astype(np.float64)) for clip in sound[:, :, 0]]
np.testing.assert_allclose(result[:, :, 0], expected, atol=1e-3)
np.testing.assert_allclose(result[:, :SAMPLES, 1], sound[:, :, 1], atol=1e-4)
print(f"The kernel multiplied a {left.dtype} spectrum with strides {left.strides} in place.")
print("The left channels equal numpy.convolve, and the right ones are unchanged.")
