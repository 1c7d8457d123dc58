# shellcheck shell=bash disable=SC2154
# ToolAhead's shim for bash and zsh. The agent's shell sources it after the permission check and
# before each command. A hook writes it, below these variables:
#   __toolahead_programs  the programs to send through `toolahead run`
#   __toolahead_known     a line that can do with functions; __toolahead_wrapped is the same as
#                         Claude Code wraps it, and __toolahead_called the programs that it calls
#   __toolahead_binary    the toolahead that wrote this file, or the toolahead-shim beside it
#   __toolahead_wanted    a file that exists while the daemon wants this shell's setting
#   __toolahead_seldom    the text of seldom.sh
#   __toolahead_bash_env  the user's own BASH_ENV, which Codex replaced with the way here
# A `return` follows only what succeeded: bash would show the line a failure here as its `$?`.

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

__toolahead_named=()
for __toolahead_name in "${__toolahead_programs[@]}"; do
    case $__toolahead_line in *"$__toolahead_name"*) __toolahead_named+=("$__toolahead_name") ;; esac
done
# Most lines hold no check, and what follows is most of our cost.
if [[ ${#__toolahead_named[@]} -eq 0 ]]; then return 0; fi

# Only a line made wholly of forms that cannot tell a function from a program gets functions.
if [[ $__toolahead_line != "$__toolahead_known" && $__toolahead_line != *"&& eval $__toolahead_wrapped < /dev/null && pwd -P >| "* ]]; then
    __toolahead_called=$(
        exec "$__toolahead_binary" plain-line -- "${ZSH_NAME:+zsh}" "$__toolahead_line" "${__toolahead_named[@]}" 2>/dev/null </dev/null
    ) || __toolahead_called=
fi
builtin eval "__toolahead_called=($__toolahead_called)"

# What the user's own functions and aliases do is not known either.
__toolahead_named=()
for __toolahead_name in ${__toolahead_called[@]+"${__toolahead_called[@]}"}; do
    if builtin alias -- "$__toolahead_name" >/dev/null 2>&1; then
        if [[ -n ${BASH_VERSION-} ]]; then
            __toolahead_alias=${BASH_ALIASES[$__toolahead_name]-}
        else
            __toolahead_alias=${aliases[$__toolahead_name]}
        fi
        # These only add options to a program, or give a check another name.
        if [[ $__toolahead_alias == *[\;\&\|\$\`\(]* ]]; then return 0; fi
        if [[ " $__toolahead_name ${__toolahead_programs[*]} " != *" ${__toolahead_alias%% *} "* ]]; then return 0; fi
        __toolahead_name=${__toolahead_alias%% *}
    fi
    case $__toolahead_name in
        # Claude Code makes these functions, which start its own tools.
        grep | find | rg) ;;
        *) if builtin typeset -f -- "$__toolahead_name" >/dev/null 2>&1; then return 0; fi ;;
    esac
    if [[ " ${__toolahead_programs[*]} " == *" $__toolahead_name "* ]]; then __toolahead_named+=("$__toolahead_name"); fi
done
if [[ ${#__toolahead_named[@]} -eq 0 ]]; then return 0; fi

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

# The hook leaves out built-ins, but zsh's modules bring more. bash's `enable` would load a library.
{
    __toolahead_find=(type -P)
    [[ -n ${BASH_VERSION-} ]] || __toolahead_find=(whence -p)
    for __toolahead_name in "${__toolahead_named[@]}"; do
        builtin typeset -f -- "$__toolahead_name" ||
            { [[ -z ${BASH_VERSION-} ]] && builtin enable -- "$__toolahead_name"; } ||
            builtin eval "function $__toolahead_name { __toolahead_run $__toolahead_name \"\$@\"; }" || :
    done
} >/dev/null 2>&1
