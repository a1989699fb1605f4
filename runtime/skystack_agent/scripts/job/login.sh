# Reads the login files, then runs $1 in an ordinary shell. $2 is the tools' folder; the rest name the job's variables.
# Most .bashrc files stop early unless the shell is interactive, and such a shell would change how a script behaves.
# So this one hands its variables and functions on. It uses a pipe, since a here-string needs space on the disk.

exec 2>&1; shopt -u expand_aliases; set +H
_skystack_bash=$BASH _skystack_next=$1 _skystack_tools=$2; shift 2
# include job/save_variables
_skystack_known=$'\n'$(compgen -v)$'\n'
[ -r /etc/profile ] && . /etc/profile >/dev/null 2>&1
[[ :$PATH: == *:"${SKYSTACK_IMAGE_PATH-$PATH}":* ]] || PATH=$SKYSTACK_IMAGE_PATH:$PATH
. "$_skystack_tools/profile.sh"; unset _skystack_hooked
for _skystack_name in ~/.bash_profile ~/.bash_login ~/.profile; do
  [ -r "$_skystack_name" ] && { . "$_skystack_name"; break; }
done
[ -z "${_skystack_hooked-}" ] && [ -f ~/.bashrc ] && . ~/.bashrc
# include job/restore_variables
unset -f command_not_found_handle; unset HISTFILE IFS
_skystack_state=$(
  declare -f
  for _skystack_name in $(compgen -v); do
    case $_skystack_name in (_skystack_*|BASH*|HIST*|PS[0-4]|PROMPT_COMMAND|PIPESTATUS|COLUMNS|LINES) continue;; esac
    [[ $_skystack_known == *$'\n'"$_skystack_name"$'\n'* ]] || declare -p "$_skystack_name"
  done 2>/dev/null
)
exec 9< <(printf %s "$_skystack_state")
_SKYSTACK_HANDOVER=1 exec "$_skystack_bash" -c "$_skystack_next" "$0" "$_skystack_tools"
