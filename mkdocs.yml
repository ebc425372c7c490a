site_name: keras_seq
site_dir: build/site
theme: readthedocs
hooks: [docs/_hooks.py]
exclude_docs: "_*"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/_docstrings.py]
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
            docstring_section_style: list
            # One entry may cover several arguments, and the types are in the signature.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false, returns_named_value: false, returns_multiple_items: false }
nav:
  - Start: index.md
  - Guides: [signals.md, recordings.md, state-space.md, clicks.md, forecasts.md, callbacks.md, fast-layers.md, tfrecords.md, layer-lists.md, serving.md, command-line.md, several-machines.md, from-tf1.md]
  - API reference:
      - api/estimators.md
      - api/models.md
      - api/layers.md
      - api/callbacks.md
      - api/data.md
      - api/optimizers.md
      - api/losses.md
      - api/metrics.md
      - api/datasets.md
      - api/distribute.md
      - api/plots.md
  - Reference: [estimators.md, logs.md, loaders.md, columns.md, formats.md, benchmarks.md, CHANGELOG.md]
  - Development: [architecture.md, contributing.md]
