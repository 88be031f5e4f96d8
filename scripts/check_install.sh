#!/usr/bin/env bash
# Install the last commit as a user would, and run it outside the checkout. Needs uv and git.
#
#   scripts/check_install.sh wheel [PYTHON]     a wheel, built from the source distribution
#   scripts/check_install.sh git [PYTHON]       pip install "graphpass[tf,rtx] @ git+file://..."
#   scripts/check_install.sh floors [PYTHON]    the oldest dependencies that pyproject.toml allows
#
# With the extras it runs examples/demo.py. Without them it optimizes that model, and each command
# that needs an extra must say so in one line.
set -euo pipefail
# Otherwise each step would compile TensorFlow anew.
unset PYTHONDONTWRITEBYTECODE

way=${1:-} python=${2:-python3}
[[ $way =~ ^(wheel|git|floors)$ ]] || { echo "usage: $0 wheel|git|floors [PYTHON]" >&2; exit 2; }
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$checkout" clone
[[ $way != wheel ]] || uv build --quiet --python "$python" --out-dir dist clone

install() {
    local venv=$1 extras=$2
    uv venv --quiet --python "$python" "$venv"
    case $way in
        wheel) uv pip install --quiet --python "$venv" "graphpass$extras @ $(echo dist/*.whl)" ;;
        floors) uv pip install --quiet --python "$venv" --resolution lowest-direct "./clone$extras" ;;
        git)
            uv pip install --quiet --python "$venv" pip
            "$venv/bin/pip" install --quiet --no-compile "graphpass$extras @ git+file://$checkout"
            ;;
    esac
    echo "== graphpass$extras on $("$venv/bin/python" --version)"
    uv pip freeze --quiet --python "$venv" | paste -sd ' '
}

expect_advice() {
    local extra=$1 code=0 said
    shift
    said=$(base/bin/graphpass "$@" 2>&1 >/dev/null) || code=$?
    # Lines of progress start with the time in brackets.
    said=$(grep -v '^\[' <<<"$said")
    echo "graphpass $1: exit $code: $said"
    [[ $code == 2 && $said == *"pip install 'graphpass[$extra]'"* && $said != *$'\n'* ]]
}

install full '[tf,rtx]'
full/bin/python clone/examples/demo.py demo | tee demo.log
if grep -q 'pip install' demo.log; then
    echo "the extras did not install all that the demo needs" >&2
    exit 1
fi

install base ''
base/bin/graphpass --version | grep -E '^graphpass [0-9]'
ls base/lib/*/site-packages/{passes,bindings}/py.typed base/lib/*/site-packages/graphpass-*/licenses/{LICENSE,NOTICE}
base/bin/graphpass optimize demo/model -o optimized
expect_advice rtx trt demo/model -o converted
expect_advice tf verify demo/model optimized
echo "== the $way install works"
