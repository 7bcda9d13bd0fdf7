# One module for each instruction set, single_<variant>, is built from single.pyx.
KERNELS: object
