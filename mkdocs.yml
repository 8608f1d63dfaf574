site_name: hybridmodels
strict: true
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: scripts/
not_in_nav: examples/
hooks: [docs/scripts/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # none is fetched from the web
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as on GitHub

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            members: false

nav:
  - Home: index.md
  - tutorial.md
  - Tasks:
      - reactor.md
      - plate.md
      - pharmacokinetics.md
      - degradation.md
      - crystallisation.md
      - jax.md
      - gallery.md
  - Models and data:
      - language.md
      - tables.md
      - files.md
      - learning.md
      - random-effects.md
      - python.md
      - circuits.md
      - calculi.md
      - sbml-petab.md
  - Commands:
      - command-line.md
      - fitting.md
      - uncertainty.md
      - decisions.md
      - discovery.md
      - proofs.md
      - saved-fits.md
      - clusters.md
      - api.md
  - Background:
      - methods.md
      - solving.md
      - proposer.md
      - validation.md
      - coverage.md
      - benchmarks.md
      - architecture.md
