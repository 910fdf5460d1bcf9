# Sourced by the scripts that need the maintainers' acceptance data, which is not in the repository.
# `.ci/setup` sets these variables. Their paths are absolute, or start at the repository's root.
cases=${PDC_CASES:?must name the folder of the acceptance cases}
acceptance=${PDC_ACCEPTANCE_SCRIPTS:?must name the folder that holds check.py and race.py}
python=${PDC_PYTHON:?must name a Python that has what those scripts import}

# check_operators ARGUMENT...: `check.py`, with no tolerance for ONNX's tests of integer operators.
check_operators() {
  PYTHONPATH=$acceptance "$python" tests/acceptance/operator_tests.py "$@"
}
