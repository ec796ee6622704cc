"""The protocols of `_core`, in NumPy, on the CPU, on CUDA and in parts; and the choice of one."""
