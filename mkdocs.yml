site_name: qlstm-jax
site_description: Fast, exact quantum LSTMs in JAX, Flax and PennyLane
site_dir: build/site
use_directory_urls: false  # so that the pages also open from the disk
watch: [README.md]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Learn: [tutorial.md, model.md, notebooks.md, sharp-bits.md]
  - Train on your data: [forecast.md, text.md, tagging.md, sequences.md, input-files.md]
  - Run experiments: [runs.md, studies.md, shots.md, noise.md, diagnostics.md]
  - Build a model: [circuits.md, cells.md, pytorch.md]
  - Go faster: [engines.md, devices.md, benchmarks.md]
  - Reference:
      - reference.md
      - reference/settings.md
      - reference/commands.md
      - reference/python.md
      - reference/reading.md
      - reference/tasks.md
      - reference/folder.md
      - reference/computing.md
      - reference/forecasting.md
      - reference/defaults.md
      - reference/runs.md
      - reference/comparing.md
      - reference/noise.md
      - reference/diagnostics.md
      - reference/cells.md
      - reference/engines.md
      - reference/measuring.md
      - reference/extending.md
  - contributing.md

theme:
  name: material
  font: false  # the site loads nothing from elsewhere
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: deep purple}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: deep purple}
extra_css: [site.css]

hooks: [scripts/generate/rendering.py]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
