site_name: shiftsweep
site_dir: build/site
use_directory_urls: false
exclude_docs: /results/
theme:
  name: readthedocs
  highlightjs: false                # it would be fetched from another host
extra_css: [site.css]
markdown_extensions: [pymdownx.escapeall]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Guide:
      - tutorial.md
      - sweep-file.md
      - data.md
      - algorithms.md
      - adaptation.md
      - domainbed.md
      - extending.md
      - reading-results.md
      - calibration.md
      - trained-models.md
      - running.md
      - results-folder.md
      - performance.md
      - contributing.md
  - Reference:
      - reference/keys.md
      - reference/commands.md
      - reference/datasets.md
      - reference/algorithms.md
      - reference/python.md
      - reference/file-format.md
      - reference/glossary.md
  - Studies:
      - studies/irm-calibration.md
      - studies/colored-mnist.md
      - studies/shift-study.md
      - studies/leaderboard.md
      - studies/adaptation.md
      - studies/clip-pacs.md
      - studies/amazon-reviews.md
      - studies/heart-disease.md
      - studies/office-caltech10.md
