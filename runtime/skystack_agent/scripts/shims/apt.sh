# apt and apt-get. Fetches the package lists before the first install, since images have none or old ones, and
# tasks count on SkyPilot having fetched them.

lists=/var/lib/apt/lists
[ $EUID = 0 ] || exec "/usr/bin/$name" "$@"
[ -t 0 ] || export DEBIAN_FRONTEND=${DEBIAN_FRONTEND:-noninteractive} NEEDRESTART_SUSPEND=1
settings=/etc/apt/apt.conf.d/10skystack
[ -e $settings ] || { (umask 022; echo 'DPkg::Lock::Timeout "600";' > $settings); } 2>/dev/null
# That setting does not cover the lock on the lists.
update() {
  local code
  while { said=$("$@" 2>&1 >&3 3>&-); code=$?; } 3>&1; [[ $code != 0 && $said == *$lists/lock* ]]; do
    [[ $SECONDS -lt 600 && -w $lists ]] || break
    [ "${has_waited-}" ] || echo "skystack: waiting for apt's lock" >&2
    has_waited=1; sleep 1
  done
  [ -z "$said" ] || echo "$said" >&2
  [ $code != 0 ] || { : > $lists/skystack-fetched; } 2>/dev/null
  return $code
}
for word; do
  case $word in
  update) update "/usr/bin/$name" "$@"; exit;;
  install | build-dep | upgrade | dist-upgrade | full-upgrade)
    [ "$(find $lists/skystack-fetched -mtime 0 2>/dev/null)" ] || update /usr/bin/apt-get update -qq >&2 </dev/null
    break;;
  esac
done
exec "/usr/bin/$name" "$@"
