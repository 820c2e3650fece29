site_name: conceptlens
site_dir: build/site
use_directory_urls: false  # so that it opens from a folder too
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: "*.py*"
not_in_nav: /files/
hooks: [docs/hooks.py]
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
nav:
  - index.md
  - tutorial.md
  - specialist.md
  - Jobs: [explain.md, search.md, teach.md, fit.md, review.md, captions.md, why.md, audit.md, evaluate.md, app.md, hub.md, scale.md, troubleshooting.md]
  - glossary.md
  - figures.md
  - Reference: [commands.md, python.md, data.md, classifiers.md, outputs.md, datasets.md, models.md, scs.md, methods.md, protocols.md, papers.md, architecture.md]
