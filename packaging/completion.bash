# shellcheck shell=bash
# Completion for profilefs and profilefs-run. The options come from --help.

_profilefs_offer() {
    mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}")
}

_profilefs_offer_options() {
    _profilefs_offer -W "$("$1" --help | sed -n 's/^  \(-., \)\?\(--[a-z-]*\).*/\2/p')"
}

# compgen -W would expand what a container's name holds.
_profilefs_offer_containers() {
    mapfile -t COMPREPLY < <(cd /profile/containers 2>/dev/null && compgen -f -- "${COMP_WORDS[COMP_CWORD]}")
}

_profilefs() {
    case $3 in
    --config | --keeper) _profilefs_offer -f ;;
    --trust) _profilefs_offer_containers ;;
    --cgroup-root | --cluster | --node-name | --store-limit | --window | -o) COMPREPLY=() ;;
    *) if [[ $2 == -* ]]; then _profilefs_offer_options "$1"; else _profilefs_offer -d; fi ;;
    esac
}

_profilefs_run() {
    local word
    for ((word = 1; word <= COMP_CWORD; word++)); do
        case ${COMP_WORDS[word]} in
        --mount | --name | --stacks | --output | -o) ((word++)) ;;
        -*) ;;
        *)
            if declare -F _command_offset >/dev/null; then
                _command_offset "$word"
            elif ((word == COMP_CWORD)); then
                _profilefs_offer -c
            else
                _profilefs_offer -f
            fi
            return
            ;;
        esac
    done
    case $3 in
    --mount) _profilefs_offer -d ;;
    --name) COMPREPLY=() ;;
    --stacks | --output | -o) _profilefs_offer -f ;;
    *) _profilefs_offer_options "$1" ;;
    esac
}

complete -o filenames -F _profilefs profilefs
complete -o filenames -F _profilefs_run profilefs-run
