site_name: rgbd-edge
site_dir: out/site
use_directory_urls: false  # so that the pages open from a folder
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false  # the theme's fonts would load from the internet
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
nav:
  - Start: [index.md, tutorial.md, starter.md]
  - On the robot: [running.md, positions.md, tracking.md, cameras.md, ros2.md, calibration.md, jetson.md]
  - Your own model: [data.md, training.md, export.md, importing.md, bench.md, papers.md]
  - Reference: [results.md, architecture.md, api.md]
