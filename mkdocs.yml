site_name: agent-trainer
strict: true
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another host.
hooks: [docs/tools/site_hooks.py]
exclude_docs: /tools/
not_in_nav: /source/
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start: index.md
  - Tutorials:
      - Your own dataset and reward: tutorials/dataset.md
      - Your own environment: tutorials/environment.md
      - From a laptop to a SLURM job: tutorials/cluster.md
  - How to:
      - how-to/not-learning.md
      - how-to/from-other-trainers.md
      - python.md
      - hooks.md
      - environments.md
      - libraries.md
      - judges-and-teachers.md
      - outside-agents.md
      - why-it-lost.md
      - configuration.md
      - clusters.md
  - Background:
      - how-it-works.md
      - algorithms.md
      - models.md
      - chat-formats.md
      - results.md
      - performance.md
      - comparison.md
  - Reference:
      - reference/keys.md
      - reference/presets.md
      - reference/metrics.md
      - reference/api.md
      - analysis.md
      - glossary.md
      - Changelog: changelog.md
      - Contributing: contributing.md
