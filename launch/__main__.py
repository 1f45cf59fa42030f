import sys

try:
    from launch.cli import run
except ModuleNotFoundError as error:
    sys.exit(f'launch: needs {error.name}; in the clone, run: pip install ".[launch]"')

run()
