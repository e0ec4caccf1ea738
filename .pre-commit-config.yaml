# The linters of `make lint`, from the same environment. `make hooks` installs them.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types_or: [python, pyi, markdown]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^cuda_mdspan/.*\.pyi?$
        pass_filenames: false
      - id: cython-lint
        name: cython-lint
        entry: sh -c 'PATH=".venv/bin:$PATH" cython-lint "$@"' - # It runs pycodestyle by name.
        language: system
        files: \.(pyx|pxi)$
      - id: clang-format
        name: clang-format
        entry: .venv/bin/clang-format -i
        language: system
        files: \.(cuh|cu|hpp|cpp)$|^cuda_mdspan/.*\.h$
