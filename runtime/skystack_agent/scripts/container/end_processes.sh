# Ends the processes that have $0 in their environment, and their descendants, with a grace period of $1 seconds.
# It follows the same rules as `processes.end`.
# shellcheck disable=SC2013,SC2086  # Paths in /proc and the fields of `stat` hold no spaces.

is_filter() {
  [ -p "/proc/$pid/fd/0" ] && ((!catches[pid])) || return
  for other in "${!left[@]}"; do
    [ "/proc/$other/fd/1" -ef "/proc/$pid/fd/0" ] || [ "/proc/$other/fd/2" -ef "/proc/$pid/fd/0" ] || continue
    ((catches[other])) || [ -p "/proc/$other/fd/0" ] && return
  done
  return 1
}
grace=$1 known=() is_first=1
while :; do
  parents=() starts=() names=() has_child=() catches=() left=() found=1
  for file in /proc/[0-9]*/stat; do
    { read -r line <"$file"; } 2>/dev/null || continue
    pid=${line%% *} name=${line#*(}; set -- ${line##*) }
    [ "$1" = Z ] && [ "${18}" -le 1 ] && continue
    parents[pid]=$2 starts[pid]=${20} names[pid]=${name%)*} has_child[$2]=1 catches[pid]=$((${32} >> 14 & 1))
    [ "${known[pid]}" = "${20}" ] && left[pid]=1
  done
  for file in $(grep -lszxF -- "$0" /proc/[0-9]*/environ); do left[${file//[!0-9]}]=1; done
  while [ "$found" ]; do
    found=
    for pid in "${!parents[@]}"; do
      [ -z "${left[pid]}" ] && [ "${left[parents[pid]]}" ] && left[pid]=1 found=1
    done
  done
  [ "${#left[@]}" = 0 ] && exit
  ((SECONDS > grace + 10)) && { echo "process ${!left[*]} will not end" >&2; exit 1; }
  for pid in "${!left[@]}"; do
    known[pid]=${starts[pid]}
    if ((SECONDS > grace || !grace)); then kill -KILL "$pid"
    elif [ "$is_first" ]; then
      case ${names[pid]} in
      @RELAYS@) [ "${has_child[pid]}" ];;
      @FILTERS@) [ -p "/proc/$pid/fd/0" ];;
      *) is_filter;;
      esac || kill -TERM "$pid"
    fi 2>/dev/null
  done
  is_first=
  sleep 0.1
done
