# The environment that `make` builds in .venv/ when micromamba, mamba or conda is present.
# pyproject.toml lists the same packages for pip. A test keeps the two in step.
name: fairens
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - hatchling
  - editables
  # analysis
  - numpy>=2.0
  - scipy>=1.13
  - pandas>=2.3
  - scikit-learn>=1.8
  - statsmodels>=0.14.2
  - cvxpy>=1.6
  - highspy
  - clarabel
  - matplotlib-base>=3.9
  - seaborn>=0.13
  # training
  - pytorch-cpu>=2.4
  - torchvision>=0.19
  - joblib>=1.5
  - cloudpickle>=3
  - threadpoolctl
  - filelock>=3.30
  - tqdm
  # files
  - pooch
  - platformdirs
  - pillow
  - pyarrow
  - narwhals>=2
  - jinja2
  - openpyxl
  - charset-normalizer>=3.3
  # notebooks
  - jupyterlab>=4
  - jupytext
  - papermill
  - ipykernel
  - ipywidgets>=7.7.1
  # the "cluster" extra
  - distributed
  # the "pretrained" extra
  - timm
  # the "site" extra
  - myst-nb
  - furo
  - jupyter-server-mathjax
  # the "marking" extra
  - nbgrader>=0.9.5
  # the "dev" extra
  - pytest>=8.4
  - pytest-xdist
  - hypothesis
  - ruff
  - mypy
  - pip:
      - fairlearn
      - polars
      - transformers # of the "pretrained" extra
      - playwright
      - import-linter
      - sphinx-revealjs>=3.2.1 # of the "site" extra
