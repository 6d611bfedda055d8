site_name: metaprox
site_description: Functional meta-learning in JAX and Flax
strict: true
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: material
  font: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            separate_signature: true
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            filters: public
nav:
  - Start:
      - index.md
      - concepts.md
  - Guides:
      - predicting.md
      - exporting.md
      - encoders.md
      - tables.md
      - datasets.md
      - reinforcement.md
      - own-code.md
      - any-model.md
      - runs.md
      - sweeps-and-clusters.md
      - reports.md
  - Methods:
      - methods.md
      - evaluation.md
  - Results:
      - results.md
      - minibatchprox-results.md
      - stochlwta-results.md
      - speed.md
  - Reference:
      - config.md
      - api.md
