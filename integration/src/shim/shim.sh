# shellcheck shell=bash disable=SC2154
# ToolAhead's shim for bash and zsh. The agent's shell sources it after the permission check and
# before each command. A hook writes it, below these variables:
#   __toolahead_programs  the programs to send through `toolahead run`
#   __toolahead_binary    the toolahead that wrote this file
#   __toolahead_wanted    a file that exists while the daemon wants this shell's setting
#   __toolahead_bash_env  the user's own BASH_ENV, which Codex replaced with the way here

__toolahead_line=${BASH_EXECUTION_STRING-${ZSH_EXECUTION_STRING-}}

# Codex's outer shell only restores the environment, then starts the one that runs the command.
# Claude Code looks at its variables from a shell with other streams than a command's.
case $__toolahead_line in __CODEX_SNAPSHOT* | *'--- claude-code-env-keys ---'*) return 0 ;; esac

# Nested shells, and the commands themselves, see the BASH_ENV that they would without us.
case ${BASH_ENV-} in *TOOLAHEAD_HOME*)
    unset BASH_ENV
    if [[ -n $__toolahead_bash_env ]]; then
        export BASH_ENV=$__toolahead_bash_env
        # shellcheck disable=SC1090
        if [[ -n ${BASH_VERSION-} && -r $BASH_ENV ]]; then . "$BASH_ENV"; fi
    fi
    ;;
esac

if [[ -z $__toolahead_line || ! -x $__toolahead_binary ]]; then return 0; fi

function __toolahead_hand_over {
    "$__toolahead_binary" run --shim --setting </dev/null || :
}

if [[ ! -e $__toolahead_wanted ]]; then
    :
elif [[ -n ${BASH_VERSION-} && $__toolahead_line == *'&& eval '*'&& pwd -P'* ]]; then
    # Claude Code exports more variables between this file and the command.
    trap '[[ $BASH_COMMAND != "eval "* ]] || { trap - DEBUG; __toolahead_hand_over; }' DEBUG
else
    __toolahead_hand_over
fi

# The lines in which a function would not pass for the program run as they are.
case "$__toolahead_line " in
    # `$!` would name a subshell, and killing that would leave the program running.
    *[!\&\<\>\|]\&[!\&\>]*) return 0 ;;
    # A trace would show our own steps.
    *'set -x'* | *'set -'[a-z]x* | *'set -'[a-z][a-z]x* | *xtrace*) return 0 ;;
    # Claude Code removes any function named `which`, and zsh's own would print ours.
    *'which '*) [[ -n ${BASH_VERSION-} ]] || return 0 ;;
esac

__toolahead_named=()
for __toolahead_name in "${__toolahead_programs[@]}"; do
    case "$__toolahead_line ${BASH_ALIASES[*]-} ${aliases[*]-}" in *"$__toolahead_name"*)
        __toolahead_named+=("$__toolahead_name")
        ;;
    esac
done
# Most lines hold no check, and parsing the rest is most of our cost.
[[ ${#__toolahead_named[@]} -gt 0 ]] || return 0

if [[ -n ${BASH_VERSION-} ]]; then
    __toolahead_lookups='type'
    function __toolahead_exists { builtin type -P -- "$1" >/dev/null; }
    # bash runs a script that has no `#!` itself, where `toolahead run` would use sh.
    function __toolahead_needs_shell {
        builtin local start=
        [[ $1 == */* && -r $1 ]] || return 1
        IFS= builtin read -r -n 2 start <"$1" || :
        [[ $start != '#!' && $start != [![:print:]]* ]]
    }
else
    __toolahead_lookups='type whence where which'
    function __toolahead_exists { builtin whence -p -- "$1" >/dev/null; }
    function __toolahead_needs_shell { return 1; }
fi

# Lets the shell say in its own words, and with the caller's line, why it cannot run a program.
function __toolahead_complain {
    builtin local said code=0
    said=$(builtin command "$@" 2>&1) || code=$?
    case $said in
        '') ;;
        *': line '*) builtin printf '%s\n' "$0: line ${BASH_LINENO[2]}: ${said#*: line *: }" >&2 ;;
        __toolahead_complain:*) builtin printf '%s\n' "${functrace[3]/#$ZSH_ARGZERO:/zsh:}: ${said#*:*: }" >&2 ;;
        *) builtin printf '%s\n' "$said" >&2 ;;
    esac
    return "$code"
}

function __toolahead_run {
    if ! __toolahead_exists "$1" || [[ $1 == */* && ! -x $1 ]]; then
        __toolahead_complain "$@"
    elif [[ -x $__toolahead_binary ]] && ! __toolahead_needs_shell "$1"; then
        "$__toolahead_binary" run --shim -- "$@"
    else
        builtin command "$@"
    fi
}

# Answers `command -v` and its kin from a subshell that has none of our functions.
function __toolahead_look_up {
    (
        for name in "${__toolahead_defined[@]}"; do
            if [[ $(builtin typeset -f -- "$name") == *__toolahead_* ]]; then builtin unset -f -- "$name"; fi
        done
        builtin "$@"
    )
}

# Never in place of a built-in, or of a function such as mise's or nvm's.
function __toolahead_define {
    builtin typeset -f -- "$1" >/dev/null && return 0
    builtin eval "function $1 { $2; }" 2>/dev/null && __toolahead_defined+=("$1")
    return 0
}

__toolahead_defined=()
for __toolahead_name in "${__toolahead_named[@]}"; do
    builtin enable -- "$__toolahead_name" 2>/dev/null ||
        __toolahead_define "$__toolahead_name" "__toolahead_run $__toolahead_name \"\$@\""
done

if [[ ${#__toolahead_defined[@]} -gt 0 ]]; then
    for __toolahead_name in type whence where which; do
        [[ $__toolahead_lookups != *"$__toolahead_name"* ]] ||
            __toolahead_define "$__toolahead_name" "__toolahead_look_up $__toolahead_name \"\$@\""
    done
    # shellcheck disable=SC2016
    __toolahead_define command \
        'if [[ ${1-} == -*[vV]* ]]; then __toolahead_look_up command "$@"; else builtin command "$@"; fi'
fi
