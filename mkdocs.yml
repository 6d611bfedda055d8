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
  - index.md
  - Pretrained encoders:
      - few-examples.md
      - adapters.md
      - encoders.md
  - concepts.md
  - methods.md
  - evaluation.md
  - Data:
      - datasets.md
      - own-images.md
      - own-tables.md
      - estimators.md
      - learned-prior.md
      - own-tasks.md
      - predicting.md
  - reinforcement.md
  - own-learner.md
  - Running:
      - runs.md
      - building-on-runs.md
      - callbacks.md
      - sweeps-and-clusters.md
      - reports.md
  - Figures:
      - results.md
      - stochlwta-results.md
      - minibatchprox-results.md
      - studies.md
      - speed.md
  - Reference:
      - config.md
      - api.md
