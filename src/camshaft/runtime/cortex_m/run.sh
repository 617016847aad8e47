#!/bin/sh
# Runs run.elf on qemu's Cortex-M55, where each instruction takes a nanosecond.
if ! command -v qemu-system-arm > /dev/null; then
    echo "This program is for a Cortex-M55. To run it here, install qemu-system-arm." >&2
    exit 2
fi
settings=enable=on,target=native,arg=run before= folder=
for word in "$@"; do
    case $before,$word in
    -o,[!-]* | --output,[!-]*) folder=$word ;;
    *,-o=* | *,--output=*) folder=${word#*=} ;;
    esac
    before=$word
    settings=$settings,arg=$(printf '%s\n' "$word" | sed 's/[\\ ]/\\&/g; s/,/,,/g')
done
# Semihosting cannot make a folder. If this fails, the program says which file it cannot write.
[ -z "$folder" ] || mkdir -p -- "$folder" 2> /dev/null
exec qemu-system-arm -machine mps3-an547 -display none -monitor none -serial none \
    -icount shift=0 -semihosting-config "$settings" -kernel "$(dirname -- "$0")/run.elf"
