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
      echo "--dry-run prints the gcloud commands and runs none. See docs/accelerators.md."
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
  local track=''
  [[ $* != tpu-vm\ s* || ${TPU_SSH_FLAGS:-} != *--tunnel-through-iap* ]] || track=alpha # Only it has that flag.
  set -- gcloud $track compute tpus "$@" --zone="$TPU_ZONE" ${TPU_PROJECT:+"--project=$TPU_PROJECT"} --quiet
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
      if [[ $row == PREEMPTED || $row == TERMINATED ]]; then echo PREEMPTED; else echo ACTIVE; fi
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

# Sets `job` to the arguments, as `cooper run` takes them. Those that begin with no command are `cooper train`'s.
read_job() {
  [[ $# != 0 ]] || refuse "Give a command of cooper, such as: train CONFIG --out gs://BUCKET/RUN ..."
  case $1 in
    train | paper | doctor | plan | collect | label | verify | probe | eval | report | mix | data | export) job=("$@") ;;
    *) job=(train "$@") ;;
  esac
}

# The --out of each command of the job that trains, one a line.
run_folders() {
  local argument previous=--then command='' folder=''
  for argument in "${job[@]}" --then; do
    [[ $previous != --then ]] || command=$argument folder=''
    [[ $previous != --out ]] || folder=$argument
    [[ $argument != --out=* ]] || folder=${argument#--out=}
    if [[ $argument == --then && ($command == train || $command == paper) ]]; then
      [[ $folder ]] || refuse "Give \`cooper $command\` its folder: --out gs://BUCKET/RUN."
      echo "$folder"
    fi
    previous=$argument
  done
}

# Anything else would be lost with the slice.
check_outputs() {
  local argument previous=--then needs='' place
  for argument in "${job[@]}" --then; do
    [[ $previous != --then ]] || needs=$argument
    place=''
    case $previous in --out | --tables | --results) place=$argument ;; esac
    case $argument in --out=* | --tables=* | --results=*) place=${argument#*=} ;; esac
    if [[ $place ]]; then
      needs=''
      [[ $place == gs://* || $place/ == results/* ]] || refuse "$place would be lost with the slice. Put it in results/."
      [[ $place == gs://* || ! -e ${TPU_FILES:-/nowhere}/results ]] || refuse "Rename the folder results in TPU_FILES."
    fi
    [[ $argument != --then || $needs != report ]] || refuse "Give \`cooper report\` an --out in results/."
    previous=$argument
  done
}

# On this machine, where a mistake costs nothing.
check_job() {
  [[ ${TPU_CHECK:-1} != 0 ]] || return 0
  if ! command -v cooper >/dev/null; then
    say "cooper is not on PATH here, so a mistake in the command will show only on the slice."
    return
  fi
  local empty status=0
  empty=$(mktemp -d)
  (cd "${TPU_FILES:-$empty}" && cooper run --check ${TPU_TYPE:+--tpu "$TPU_TYPE"} "${job[@]}" >&2) || status=$?
  rm -rf "$empty"
  [[ $status == 0 ]] || refuse "The job was not started. If the slice would take it even so, set TPU_CHECK=0."
}

check_setup_settings() {
  [[ ! ${TPU_FILES:-} || -d $TPU_FILES ]] || refuse "TPU_FILES must be a folder, and $TPU_FILES is not."
  [[ ! ${TPU_HF_TOKEN_FILE:-} || -f $TPU_HF_TOKEN_FILE ]] ||
    refuse "TPU_HF_TOKEN_FILE must be the path of a file that holds the token."
  if [[ ${TPU_ENV_FILE:-} ]]; then
    [[ -f $TPU_ENV_FILE ]] || refuse "TPU_ENV_FILE must be the path of a file of NAME=value lines."
    ! grep -Eqv '^((export +)?[A-Za-z_][A-Za-z0-9_]*=|#|[[:space:]]*$)' "$TPU_ENV_FILE" ||
      refuse "Each line of TPU_ENV_FILE must be NAME=value."
  fi
  [[ ! ${TPU_SOURCE:-} =~ ^(git\+)?https?://[^/]*@ ]] ||
    refuse "TPU_SOURCE holds credentials, which logs would show. Clone it, and run the scripts from the clone."
  [[ ! ${TPU_SOURCE:-} || $TPU_SOURCE == *://* || ($TPU_SOURCE == *.tar.gz && -f $TPU_SOURCE) ]] ||
    refuse "TPU_SOURCE must be a git URL (https://...) or a .tar.gz file. Unset it to install this checkout."
}
