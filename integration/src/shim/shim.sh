# shellcheck shell=bash disable=SC2154
# ToolAhead's shim for bash and zsh. The agent's shell sources it after the permission check and
# before each command. A hook writes it, below these variables:
#   __toolahead_programs  the programs to send through `toolahead run`
#   __toolahead_binary    the toolahead that wrote this file, or the toolahead-shim beside it
#   __toolahead_wanted    a file that exists while the daemon wants this shell's setting
#   __toolahead_seldom    the text of seldom.sh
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

function __toolahead_run {
    if [[ $1 != */* && -x $__toolahead_binary ]] && builtin "${__toolahead_find[@]}" -- "$1" >/dev/null; then
        "$__toolahead_binary" run --shim -- "$@"
    else
        __toolahead_load
        __toolahead_run_with_care "$@"
    fi
}

# Each shell parses this file anew, so what is seldom needed is kept as text until it is.
function __toolahead_load { builtin eval "$__toolahead_seldom"; }

# Never in place of a built-in, or of a function such as mise's or nvm's. The hook leaves out bash's
# built-ins, since its `enable` would load a file of that name as a library.
{
    __toolahead_find=(type -P) __toolahead_lookups=(type)
    [[ -n ${BASH_VERSION-} ]] || __toolahead_find=(whence -p) __toolahead_lookups=(type whence where which)
    for __toolahead_name in "${__toolahead_named[@]}"; do
        builtin typeset -f -- "$__toolahead_name" ||
            { [[ -z ${BASH_VERSION-} ]] && builtin enable -- "$__toolahead_name"; } ||
            builtin eval "function $__toolahead_name { __toolahead_run $__toolahead_name \"\$@\"; }" || :
    done
    for __toolahead_name in "${__toolahead_lookups[@]}" command; do
        builtin typeset -f -- "$__toolahead_name" ||
            builtin eval "function $__toolahead_name { __toolahead_load; __toolahead_look_up $__toolahead_name \"\$@\"; }"
    done
} >/dev/null 2>&1
