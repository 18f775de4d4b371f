# shellcheck shell=bash
# Functions that the scripts in this folder share. They work in macOS's bash 3.2 too.

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
    command -v apt-get >/dev/null || fail "no apt-get here; install by hand: $*"
    local package missing=()
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints the real path of the checkout's .tools/, or of $SBGEN_TOOLS, and makes it if it is missing.
tools_folder() {
    local folder=${SBGEN_TOOLS:-$(dirname "${BASH_SOURCE[0]}")/../.tools}
    mkdir -p "$folder"
    (cd "$folder" && pwd -P)
}

# install_once FOLDER INSTALLER ARGUMENT...: runs `INSTALLER FOLDER ARGUMENT...`, unless that has succeeded before.
install_once() {
    local folder=$1 installer=$2
    shift 2
    [ "$(cat "$folder.installed" 2>/dev/null)" != "$*" ] || [ ! -d "$folder" ] || return 0
    rm -rf "$folder" "$folder.installed"
    "$installer" "$folder" "$@" >&2
    echo "$*" >"$folder.installed"
}

# from_conda FOLDER PACKAGE...
from_conda() {
    command -v micromamba >/dev/null || fail "install micromamba first; it fetches ${*:2}"
    # The unpacked downloads take as much room as what is installed, and are not needed again.
    CONDA_PKGS_DIRS=$1.downloads micromamba create --quiet --yes --prefix "$1" \
        --override-channels --channel conda-forge "${@:2}"
    rm -rf "$1.downloads"
}

# Reads what cargo prints with `--message-format json-render-diagnostics`, and prints each program's path.
built_programs() {
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# copy_live_tier FOLDER CARGO...: builds the live tests and sbgen, and copies them to FOLDER as `live` and `sbgen`.
copy_live_tier() {
    local built
    built=$("${@:2}" test --locked --features live --test live --no-run --message-format json-render-diagnostics |
        built_programs)
    install -m 755 "$(grep '/live-[^/]*$' <<<"$built")" "$1/live"
    install -m 755 "$(grep '/sbgen$' <<<"$built")" "$1/sbgen"
}
