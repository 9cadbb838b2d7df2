"""What every numba and CUDA kernel needs: compiling, threads and launching."""
