site_name: sed_aug
site_description: Augmentation for sound event detection, with labels that stay aligned
use_directory_urls: false  # so that the pages also open from a folder, without a server
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false  # web fonts would be fetched from another host
  palette:
    primary: blue grey
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - toc.follow

# With --strict, every warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as GitHub makes, so that links also work in the plain files.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            # One entry may describe several arguments. tests/test_reference.py checks the names.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            extensions: [docs/runtime_docstrings.py]
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Getting started: index.md
  - Guides:
      - guides/add-to-my-trainer.md
      - guides/train-on-my-recordings.md
      - guides/tag-my-clips.md
      - guides/review-and-retrain.md
      - guides/choose-a-chain.md
      - guides/write-an-augmentation.md
  - Augmenting:
      - Gallery: gallery.md
      - Batches and chains: augmentations.md
      - Scales and front ends: features.md
      - The Augmenter: augmenter.md
      - Lightning callbacks: callbacks.md
      - Published recipes: adopting.md
      - Previews: preview.md
      - Checking alignment: testing.md
  - Training a detector:
      - Commands and configs: configs.md
      - Label files and folders: formats.md
      - Loading data: data.md
      - Training: recipe.md
      - Tagging: tagging.md
      - Your own model: models.md
      - Tuning the post-processing: tuning.md
      - Predicting: predict.md
      - Evaluating: evaluate.md
      - Reviewing detections: review.md
      - Exporting to ONNX: export.md
      - Comparing chains: compare.md
      - Metrics: metrics.md
  - Other tools:
      - Bokeh: bokeh.md
      - Ops: ops.md
  - Measurements:
      - Results: results.md
      - Benchmarks: benchmarks.md
  - API reference:
      - Batch and Augmenter: reference/core.md
      - Augmentations: reference/augment.md
      - Callbacks: reference/callbacks.md
      - Front ends and audio: reference/features.md
      - Data: reference/data.md
      - Training and predicting: reference/training.md
      - Metrics: reference/metrics.md
      - Pictures and checks: reference/pictures.md
      - Primitives: reference/primitives.md
      - Bokeh: reference/vision.md
      - Ops: reference/ops.md
  - Background:
      - Glossary: glossary.md
      - Architecture: architecture.md
