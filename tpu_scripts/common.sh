# shellcheck shell=bash
# What the scripts share. Sourcing it takes --help and --dry-run out of their arguments, wherever they stand.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export TPU_DRY_RUN=${TPU_DRY_RUN:-}

say() { echo "${0##*/}: $*" >&2; }

refuse() {
  say "$@"
  exit 2
}

for argument; do
  shift
  case $argument in
    -h | --help)
      sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
      printf '\n%s\n' "TPU_NAME and TPU_ZONE name the slice; TPU_PROJECT defaults to gcloud's own project."
      echo "--dry-run prints the gcloud commands and runs none. See docs/tpu_vm.md."
      exit 0
      ;;
    --dry-run) TPU_DRY_RUN=1 ;;
    *) set -- "$@" "$argument" ;;
  esac
done

[[ ${TPU_NAME:-} =~ ^[a-z][a-z0-9-]*$ ]] || refuse "Set TPU_NAME to a name of lower-case letters, digits and hyphens."
[[ ${TPU_ZONE:-} ]] || refuse "Set TPU_ZONE to a zone in which you have TPU quota."
[[ $TPU_DRY_RUN ]] || command -v gcloud >/dev/null || refuse "gcloud is not on PATH. Install the Google Cloud CLI."

# Words to text that any POSIX shell reads back as the same words.
quote() {
  local word text='' escaped="'\\''"
  for word; do
    if [[ ! $word =~ ^[A-Za-z0-9_./:=@,+-]+$ ]]; then
      word=${word//\'/"$escaped"}
      word="'$word'"
    fi
    text+=" $word"
  done
  printf '%s\n' "${text# }"
}

tpus() {
  set -- gcloud compute tpus "$@" --zone="$TPU_ZONE" ${TPU_PROJECT:+"--project=$TPU_PROJECT"} --quiet
  if [[ $TPU_DRY_RUN ]]; then quote "$@"; else "$@" </dev/null; fi
}

# on_workers all|NUMBER SHELL_TEXT
on_workers() {
  # shellcheck disable=SC2086 # A list of flags.
  tpus tpu-vm ssh "$TPU_NAME" --worker="$1" ${TPU_SSH_FLAGS:-} --command="$2"
}

list_slices() { tpus queued-resources list --format='value(name.basename(),state.state,state.stateInitiator)'; }

# ABSENT, PREEMPTED, DELETING or the queued resource's own state. It lists, since `describe` would fail alike for a
# slice that is not there and for a network that is down.
slice_state() {
  local row
  row=$(list_slices | awk -v name="$TPU_NAME" '$1 == name { print $2 ":" $3 }') || return 1
  case $row in
    '') echo ABSENT ;;
    SUSPEND*:USER) echo DELETING ;;
    SUSPEND*) echo PREEMPTED ;;
    ACTIVE:*)
      row=$(tpus tpu-vm describe "$TPU_NAME" --format='value(state)') || return 1
      if [[ $row == PREEMPTED ]]; then echo PREEMPTED; else echo ACTIVE; fi
      ;;
    *) echo "${row%:*}" ;;
  esac
}

# The same, but it outlasts a short fault.
patient_slice_state() {
  for _ in {1..10}; do
    slice_state && return
    pause
  done
  return 1
}

pause() { sleep "${TPU_POLL_S:-60}"; }

worker_states() { on_workers all 'if test -f cooper/worker; then bash cooper/worker status; else echo bare; fi'; }

pack_checkout() {
  COPYFILE_DISABLE=1 tar -czf "$1" -C "$here/.." --exclude=__pycache__ \
    pyproject.toml README.md LICENSE cooper_jax configs models
}

fingerprint() { quote "$@" | cksum | awk '{ print $1 }'; }

# The value of --out among the arguments of `cooper train`.
run_folder() {
  local argument previous='' folder=''
  for argument; do
    [[ $previous != --out ]] || folder=$argument
    [[ $argument != --out=* ]] || folder=${argument#--out=}
    previous=$argument
  done
  [[ $folder ]] || refuse "Give the arguments of \`cooper train\`: CONFIG --out gs://BUCKET/RUN ..."
  echo "$folder"
}

check_setup_settings() {
  [[ ! ${TPU_FILES:-} || -d $TPU_FILES ]] || refuse "TPU_FILES must be a folder, and $TPU_FILES is not."
  [[ ! ${TPU_HF_TOKEN_FILE:-} || -f $TPU_HF_TOKEN_FILE ]] ||
    refuse "TPU_HF_TOKEN_FILE must be the path of a file that holds the token."
  [[ ! ${TPU_SOURCE:-} =~ ^(git\+)?https?://[^/]*@ ]] ||
    refuse "TPU_SOURCE holds credentials, which logs would show. Clone it, and run the scripts from the clone."
  [[ ! ${TPU_SOURCE:-} || $TPU_SOURCE == *://* || ($TPU_SOURCE == *.tar.gz && -f $TPU_SOURCE) ]] ||
    refuse "TPU_SOURCE must be a git URL (https://...) or a .tar.gz file. Unset it to install this checkout."
}
