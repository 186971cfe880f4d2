# Sourced by the scripts that fetch programs. They run in the repository's root, on Debian.

TOOLS=$PWD/.tools

install_packages() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    local sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# apt_of SUITE ARCHITECTURE ARGUMENTS is apt-get for another release. It keeps its state in .tools, and leaves the
# system's alone.
apt_of() {
    local suite=$1 architecture=$2 state=$TOOLS/apt/$1-$2
    local private=(-qq -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
        -o "Dir::State::Lists=$state/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$state"
        -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o "APT::Sandbox::User=$(id -un)"
        -o Acquire::Languages=none)
    shift 2
    if [ -z "$(find "$state/updated" -mmin -60 2>/dev/null)" ]; then
        local mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
        local keyring=$(dpkg -L debian-archive-keyring | grep 'keyrings/debian-archive-keyring.gpg$')
        mkdir -p "$state"/{lists/partial,archives/partial,none}
        echo "deb$([ "$architecture" = source ] && echo -src) [signed-by=$keyring] $mirror $suite main" >"$state/sources.list"
        apt-get "${private[@]}" update && touch "$state/updated" || return
    fi
    apt-get "${private[@]}" "$@"
}

# unpack SUITE ARCHITECTURE FOLDER PACKAGES
unpack() (
    suite=$1 architecture=$2 folder=$3 scratch=$(mktemp -d)
    shift 3
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p "$folder" && cd "$scratch" && apt_of "$suite" "$architecture" download "$@" &&
        for package in *.deb; do dpkg-deb --extract "$package" "$folder"; done
)
