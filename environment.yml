# Everything that builds eqfind and its Python module, without root. `scripts/setup conda` creates it in .conda/.
name: eqfind
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc >=12
  - gxx
  - conda-gcc-specs # adds the environment's headers and libraries to the compiler's search paths
  - sysroot_linux-64 =2.28 # the programs then also run on a cluster's older nodes
  - binutils
  - make
  - pkg-config
  - openblas =*=*pthreads*
  - liblapacke =*=*openblas
  - gsl
  - gmp
  - yaml
  - jansson
  - libpng
  - zlib
  - fast_float
  - python >=3.11
  - numpy
  - pip
  - setuptools
  - wheel
