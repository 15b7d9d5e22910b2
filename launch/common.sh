# shellcheck shell=bash
# What the launchers share. Written for bash 3.2, which macOS ships.

# In this locale `printf %q` writes one line of printable ASCII for any text.
LC_ALL=C
# shellcheck disable=SC2034  # For the launchers.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dry_run=false
extra=()

say() { printf '%s\n' "$*" >&2; }

die() {
  say "Error: $*"
  exit 2
}

# The comment that opens a launcher is its help and its list of options.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# Sets a variable for each option, and `arguments` to what ppd-jax is given.
parse() {
  local key listed
  listed=$(usage)
  while (($#)) && [[ $1 != -- ]]; do
    key=${1%%=*}
    if [[ $1 == --help || $1 == -h ]]; then
      usage
      exit
    elif [[ $1 == --extra=* ]]; then
      extra+=("${1#*=}")
    elif [[ $1 =~ ^--[a-z_]+= && $listed == *$'\n  '"$key="* ]]; then
      printf -v "${key#--}" %s "${1#*=}"
    elif [[ $1 =~ ^--[a-z_]+$ && $listed == *$'\n  '"$key "* ]]; then
      printf -v "${key#--}" true
    else
      die "Cannot read '$1'. Write options as --help shows them, and put" \
        "the arguments of ppd-jax after --."
    fi
    shift
  done
  (($# > 1)) || die "Put the arguments of ppd-jax after --. See --help."
  shift
  # shellcheck disable=SC2034  # For the launchers.
  arguments=("$@" --distributed)
}

# check OPTION PATTERN DESCRIPTION
check() {
  [[ -n ${!1} ]] || die "--$1 is required. See --help."
  [[ ${!1} =~ ^($2)$ ]] || die "--$1 must be $3, got '${!1}'."
}

check_count() { check "$1" '0|[1-9][0-9]*' 'a whole number'; }

check_positive() { check "$1" '[1-9][0-9]*' 'a whole number above 0'; }

check_name() {
  check name '[a-z]([a-z0-9-]{0,38}[a-z0-9])?' \
    'up to 40 lower-case letters, digits and hyphens, starting with a letter'
}

need() { $dry_run || command -v "$1" >/dev/null || die "$1 is not on PATH."; }

# Prints a line that bash reads back as the same words.
quote() {
  local line
  printf -v line '%q ' "$@"
  printf '%s\n' "${line% }"
}

run() {
  if $dry_run; then quote "$@"; else "$@"; fi
}

# submit TEXT COMMAND...: runs the command with the text as its input.
submit() {
  local text=$1
  shift
  if $dry_run; then
    printf "%s <<'END'\n%s\nEND\n" "$(quote "$@")" "$text"
  else
    "$@" <<<"$text"
  fi
}
