//! What we run in a job's pod: Flink's own scripts, under a little Bash.
//!
//! A script is a constant. All that comes from users reaches it on standard input, as words that no shell reads as
//! code, and so appears neither in the pod's spec nor in the API server's audit log.

mod build;
mod settings;

pub use self::build::{Chaining, Unbuilt};
use super::FlinkVersion;
use crate::family::edit::flink_version;
use crate::family::settings::Flat;

/// The first Flink whose `standalone-job` takes `--jars`, by which it also fetches files.
pub const OLDEST_FLINK: FlinkVersion = (1, 19);

/// Reads the words, and takes over the environment that the image's entry point made.
const PRELUDE: &str = r#"
scratch=$1 words=()
for ((word = 0; word < $2; word++)); do IFS= read -r -d '' "words[word]"; done
exec </dev/null
source "$scratch/environment" 2>/dev/null
export FLINK_HOME=${FLINK_HOME:-/opt/flink}
configure() {
  run=$scratch/run
  rm -rf "$run" && mkdir -p "$run" || exit
  printf %s "${words[0]}" >"$run/config.yaml"
  printf %s "${words[1]}" >"$run/log4j-console.properties"
}
standalone_job() {
  RUN=$run FLINK_CONF_DIR=$run FLINK_LOG_DIR=$run FLINK_PID_DIR=$run JVM_ARGS="$JVM_ARGS -XX:TieredStopAtLevel=1" \
    "$FLINK_HOME/bin/standalone-job.sh" start-foreground "$@" >/dev/null 2>>"$run/stderr"
}
errors() { cat "$run/stderr" "$run/errors.log" 2>/dev/null | tail -c 262144; }
"#;

/// The pod's own process. It says that the entry point is through, and waits for the pod's end.
pub const HOLD: &str =
    r#"export -p >"$1/exported" && mv "$1/exported" "$1/environment" && exec sleep "$2""#;

const VERSION: &str = r#"
[[ -e $scratch/environment ]] || { echo starting; exit; }
echo "$FLINK_HOME"/lib/flink-dist*.jar
"#;

/// Prints `+` and a part of a file, or `-` if there is no such file.
const READ: &str = r#"
if [[ -r ${words[0]} ]]; then
  printf +
  tail -c "+${words[1]}" <"${words[0]}" | head -c "${words[2]}"
elif [[ $(LC_ALL=C cat 2>&1 <"${words[0]}") == *"No such file"* ]]; then
  printf -
fi
"#;

/// Flink copies a job's jars through its file system plugins before it looks at them, so any file can be one. It then
/// fails for want of a class. At a file that is too large it fails earlier, and leaves that file's beginning.
const FETCH: &str = r#"
configure
pending=("${words[@]:3}")
while ((${#pending[@]})); do
  (ulimit -f "${words[2]}" && standalone_job --job-classname no.such.Class --jars "${pending[@]}")
  left=()
  for uri in "${pending[@]}"; do [[ -e $scratch/fetched/${uri##*/} ]] || left+=("$uri"); done
  ((${#left[@]} < ${#pending[@]})) || { errors; echo; break; }
  pending=("${left[@]}")
done
"#;

/// A command, with its standard input.
pub struct Program {
    /// Its name and arguments.
    pub command: Vec<String>,
    /// It needs no end of file after this.
    pub input: Vec<u8>,
}

/// The first byte that [`Scratch::read`] prints for a file that is there.
pub const FOUND: u8 = b'+';
/// The same for a file that is not there. For one that may not be read, it prints nothing.
pub const ABSENT: u8 = b'-';

/// The folder in which programs work.
#[derive(Clone, Copy)]
pub struct Scratch<'a>(pub &'a str);

impl Scratch<'_> {
    fn program(self, script: &str, words: &[String]) -> Program {
        let script = [PRELUDE, script].concat();
        let count = words.len().to_string();
        let ended = |word: &String| word.replace('\0', "\u{fffd}") + "\0";
        Program {
            command: ["bash", "-c", &script, "bash", self.0, &count]
                .map(str::to_owned)
                .into(),
            input: words.iter().map(ended).collect::<String>().into_bytes(),
        }
    }

    /// Prints what [`Readiness::of`] reads.
    pub fn readiness(self) -> Program {
        self.program(VERSION, &[])
    }

    /// Prints [`FOUND`] and up to `length` bytes of a file in the pod, from `start` on.
    pub fn read(self, path: &str, start: u64, length: u64) -> Program {
        let first = start.saturating_add(1);
        let length = length.min(i64::MAX.unsigned_abs());
        self.program(READ, &[path.into(), first.to_string(), length.to_string()])
    }

    /// Copies files to where [`Self::fetched`] says, each up to `most` bytes. Prints Flink's errors if one is missing.
    pub fn fetch(self, job_settings: &Flat, uris: &[String], most: Option<u64>) -> Program {
        let limit = most.map_or("unlimited".to_owned(), |most| {
            most.div_ceil(1024).to_string()
        });
        let settings = settings::isolated(job_settings, self);
        let words = [settings::file(&settings), settings::LOGGING.into(), limit];
        self.program(FETCH, &[&words, uris].concat())
    }

    /// Where a fetched file is.
    pub fn fetched(self, uri: &str) -> String {
        let name = uri.rsplit('/').next().unwrap_or_default();
        format!("{}/fetched/{name}", self.0)
    }
}

/// Whether programs can run in a pod.
#[derive(Debug, PartialEq)]
pub enum Readiness {
    /// The image's entry point is not through.
    Starting,
    /// They can, with this Flink, if the image has its jar in the usual place.
    Ready(Option<FlinkVersion>),
}

impl Readiness {
    /// Reads the output of [`Scratch::readiness`].
    pub fn of(output: &str) -> Self {
        match output.trim() {
            "starting" => Self::Starting,
            jar => {
                // Such as flink-dist-1.20.3.jar, flink-dist_2.12-1.14.6.jar or flink-dist-2.1-SNAPSHOT.jar.
                let name = jar.rsplit('/').next().unwrap_or_default();
                Self::Ready(name.split('-').nth(2).and_then(flink_version))
            }
        }
    }
}

/// The path of a file that the pod has by itself, with no file system plugin.
pub fn local_path(uri: &str) -> Option<&str> {
    let path = ["file:", "local:"]
        .iter()
        .find_map(|scheme| uri.strip_prefix(scheme))
        .unwrap_or(uri);
    path.starts_with('/').then_some(path)
}

/// The deepest cause in Flink's errors, on one line and without the credentials in `job_settings`.
pub fn cause(errors: &str, job_settings: &Flat) -> String {
    let deepest = errors
        .lines()
        .filter_map(|line| line.strip_prefix("Caused by: "))
        .next_back();
    let is_exception = |line: &&str| line.contains("Exception: ") || line.contains("Error: ");
    let line = deepest
        .or_else(|| errors.lines().find(is_exception))
        .or_else(|| errors.lines().find(|line| !line.trim().is_empty()))
        .unwrap_or("Flink ended without a word, as it does when it is killed for its memory");
    format!("{:.400}", settings::without_credentials(line, job_settings))
}

/// Whether Flink's errors say that the image has no plugin for a file system.
pub fn lacks_plugin(errors: &str) -> bool {
    errors.contains("UnsupportedFileSystemSchemeException")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_comes_from_the_name_of_the_jar() {
        let version = |jar: &str| Readiness::of(&format!("/opt/my-flink/lib/flink-dist{jar}\n"));
        assert_eq!(version("-2.1.1.jar"), Readiness::Ready(Some((2, 1))));
        assert_eq!(version("_2.12-1.14.6.jar"), Readiness::Ready(Some((1, 14))));
        assert_eq!(version("*.jar"), Readiness::Ready(None));
    }

    #[test]
    fn a_cause_is_the_deepest_one_without_credentials() {
        let errors = "x.Outer: no\n\tat x\nCaused by: x.Middle: no\nCaused by: x.Inner: hunter22 is wrong\n\tat y";
        let settings = Flat::from([("s3.secret-key".into(), "hunter22".into())]);
        assert_eq!(cause(errors, &settings), "x.Inner: (hidden) is wrong");
    }
}
