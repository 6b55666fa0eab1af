repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff check, ruff format and mypy
        entry: python3 ci/run.py lint
        language: system
        types_or: [python, toml]
        pass_filenames: false
