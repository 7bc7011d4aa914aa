#!/usr/bin/env bash
# Installs wine and a CPython for Windows, so that Windows programs and objsmith itself can run on a Debian machine.
#
# Usage: .ci/setup-wine.sh FOLDER        It needs micromamba, pip, and root if wine is missing.
#
#   FOLDER/run PROGRAM [ARGUMENT...]     runs a Windows program
#   FOLDER/python [ARGUMENT...]          runs that CPython; PYTHONPATH may list Unix folders, joined by ;
#   FOLDER/wheels                        what pip needs there to install objsmith with no network
set -euo pipefail
mkdir -p "${1:?usage: $0 FOLDER}"
folder=$(realpath "$1")

if ! dpkg -s wine wine64 >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends wine wine64
fi

# conda-forge's build comes with Microsoft's ucrtbase.dll, which NumPy needs and wine's own cannot replace.
[ -f "$folder/cpython/python.exe" ] ||
  micromamba create -y -q -p "$folder/cpython" -c conda-forge --platform win-64 python=3.11

for_windows=(--quiet --only-binary :all: --platform win_amd64 --python-version 3.11)
to_install=(numpy pycxxfilt xxhash zstandard hatchling editables)
to_test=(capstone colorama llvmlite pyelftools pytest pytest-timeout pytest-xdist)
packages=$folder/cpython/Lib/site-packages
if [ ! -d "$folder/wheels" ]; then
  python3 -m pip download "${for_windows[@]}" --dest "$folder/wheels.new" "${to_install[@]}" "${to_test[@]}"
  python3 -m pip install "${for_windows[@]}" --no-index --find-links "$folder/wheels.new" --no-compile --upgrade \
    --target "$packages" "${to_install[@]}" "${to_test[@]}"
  mv "$folder/wheels.new" "$folder/wheels"
fi

cat >"$folder/run" <<'SCRIPT'
#!/usr/bin/env bash
export WINEPREFIX=$(realpath "$(dirname "$0")")/prefix WINEDEBUG=${WINEDEBUG:--all}
# Prefer a ucrtbase.dll that lies beside the program. Ask for no .NET, browser or menus, and start no debugger,
# so that a crash ends the program.
export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree=;mshtml=;winemenubuilder.exe=;winedbg.exe='
unset DISPLAY WAYLAND_DISPLAY
# Wine's server and services outlive the first program. Start them apart, or they would keep its pipes open.
if /usr/lib/wine/wineserver64 -p10 </dev/null &>/dev/null; then
  /usr/lib/wine/wine64 cmd /c exit </dev/null &>/dev/null
fi
exec /usr/lib/wine/wine64 "$@"
SCRIPT

cat >"$folder/python" <<'SCRIPT'
#!/usr/bin/env bash
# Under wine 8, CPython stops at start-up if a standard stream is a file, so a pipe stands in for each that is.
set -o pipefail
folder=$(dirname "$0")
with_input() { if [ -f /dev/stdin ]; then "$@" < <(cat); else "$@"; fi; }
with_output() { if [ -f /dev/stdout ]; then "$@" | cat; else "$@"; fi; }
with_errors() { if [ -f /dev/stderr ]; then { "$@" 2>&1 >&3 3>&- | cat >&2; } 3>&1; else "$@"; fi; }
with_input with_output with_errors "$folder/run" "${WINDOWS_PYTHON:-$folder/cpython/python.exe}" "$@"
SCRIPT

chmod +x "$folder/run" "$folder/python"
mkdir -p "$folder/prefix"
# This also compiles the modules that every run imports.
env -u PYTHONDONTWRITEBYTECODE "$folder/python" -c 'import llvmlite.binding, numpy, sys; print("Windows Python", sys.version)'
