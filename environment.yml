# No root needed. From the checkout: conda env create -f environment.yml (or micromamba create -f ...).
name: drqv2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  # Software rendering, for machines with no driver. A GPU's own EGL driver is still found first.
  - mesalib
  - libegl
  - libgl
  - libopengl
  - pip:
      - torch==2.13.0
      - -r requirements.txt
      - -e .[dev,sb3]
