# scripts/docs copies the pages to docs_dir, and puts Doxygen's output beside them.
site_name: Antiphon
docs_dir: ../../build/site-pages
site_dir: ../../build/site
use_directory_urls: false
strict: true
exclude_docs: docs/site/cpp-api.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [../../python]
          options:
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            merge_init_into_class: true
            annotations_path: source
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: README.md
  - docs/choosing.md
  - docs/install.md
  - Tutorials:
      - docs/tutorials/data-parallel.md
      - docs/tutorials/elastic.md
      - docs/tutorials/service.md
      - docs/tutorials/parameter-server.md
      - docs/tutorials/pipeline.md
  - Writing programs:
      - docs/guide.md
      - docs/python.md
      - docs/torch.md
      - docs/gradients.md
      - docs/gpu.md
      - docs/failure.md
  - Running jobs:
      - docs/launching.md
      - docs/configuration.md
      - docs/security.md
      - docs/troubleshooting.md
      - docs/diagnostics.md
  - Reference:
      - docs/reference.md
      - C++ API: cpp/index.html
      - Python API: docs/site/python-api.md
      - docs/performance.md
      - CHANGELOG.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/testing.md
