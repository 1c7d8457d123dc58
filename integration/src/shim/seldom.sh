# shellcheck shell=bash disable=SC2154
# The part of the shim that most commands never need.

# For a program that is named by its path, or that the shim may be unable to start.
function __toolahead_run_with_care {
    if ! builtin "${__toolahead_find[@]}" -- "$1" >/dev/null || [[ $1 == */* && ! -x $1 ]]; then
        __toolahead_complain "$@"
    elif [[ -x $__toolahead_binary ]] && ! __toolahead_needs_shell "$1"; then
        "$__toolahead_binary" run --shim -- "$@"
    else
        builtin command "$@"
    fi
}

# bash runs a script that has no `#!` itself, where `toolahead run` would use sh.
function __toolahead_needs_shell {
    builtin local start=
    [[ -n ${BASH_VERSION-} && $1 == */* && -r $1 ]] || return 1
    IFS= builtin read -r -n 2 start <"$1" || :
    # Programs begin with such a byte. So does a script that was saved with a BOM.
    [[ $start != '#!' && ($start != [![:print:]]* || $start == $'\357\273'*) ]]
}

# Lets the shell say in its own words, and with the caller's line, why it cannot run a program.
function __toolahead_complain {
    builtin local said code=0
    said=$(builtin command "$@" 2>&1) || code=$?
    case $said in
        '') ;;
        *': line '*) builtin printf '%s\n' "$0: line ${BASH_LINENO[3]}: ${said#*: line *: }" >&2 ;;
        __toolahead_complain:*) builtin printf '%s\n' "${functrace[4]/#$ZSH_ARGZERO:/zsh:}: ${said#*:*: }" >&2 ;;
        *) builtin printf '%s\n' "$said" >&2 ;;
    esac
    return "$code"
}

function __toolahead_load { :; }
