//! Has Flink run a job's `main()`, take its graph, and fail it for want of slots.

use serde::Deserialize;

use super::{Program, Scratch, cause, local_path, settings};
use crate::family::launch::Main;
use crate::family::settings::Flat;
use crate::state::graph::{Build, Details, UNSET_MAX_PARALLELISM};

/// Prints the log of the translation, the archives of the jobs, and the errors, with a zero byte between them.
const BUILD: &str = r#"
configure
standalone_job "${words[@]:2}"
cat "$run/graph.log" 2>/dev/null
printf '\0'
find "$run/archive" -type f -exec cat {} + 2>/dev/null
printf '\0'
errors
"#;

/// What Flink logs when the job's own code or jar is at fault.
const FAULTS_OF_THE_JOB: [&str; 4] = [
    "Could not create application program",
    "ApplicationExecutionException",
    "JobInitializationException",
    "ProgramInvocationException",
];

/// How a job is built.
#[derive(Clone, Copy, PartialEq)]
pub enum Chaining {
    /// As it would run.
    AsItIs,
    /// With each operator by itself.
    Off,
}

/// Why a job has no graph.
#[derive(Debug, PartialEq)]
pub enum Unbuilt {
    /// It would fail in the same way if it were started.
    Fails(String),
    /// The cause says nothing against the job.
    Unknown(String),
}

/// What Flink's REST API would have answered about a job that has ended.
#[derive(Deserialize)]
struct Archive {
    archive: Vec<Answer>,
}

#[derive(Deserialize)]
struct Answer {
    path: String,
    json: String,
}

impl Archive {
    fn details(&self) -> Option<Details> {
        let is_job = |answer: &&Answer| {
            let id = answer.path.strip_prefix("/jobs/").unwrap_or_default();
            id.len() == 32 && !id.contains('/')
        };
        serde_json::from_str(&self.archive.iter().find(is_job)?.json).ok()
    }
}

impl Scratch<'_> {
    /// Prints what [`Build::read`] reads.
    pub fn build(self, main: &Main, job_settings: &Flat, chaining: Chaining) -> Program {
        let mut settings = settings::isolated(job_settings, self);
        let max = settings.entry("pipeline.max-parallelism".to_owned());
        let max = max.or_default();
        if !max.parse::<u32>().is_ok_and(|max| max > 0) {
            *max = UNSET_MAX_PARALLELISM.to_string();
        }
        if chaining == Chaining::Off {
            let key = "pipeline.operator-chaining.enabled";
            settings.insert(key.to_owned(), "false".to_owned());
        }
        let mut words = vec![settings::file(&settings), settings::LOGGING.to_owned()];
        if let Some(jar) = &main.jar {
            let uri = local_path(jar).map_or(jar.clone(), |path| format!("local:{path}"));
            words.push(format!("--jars={uri}"));
        }
        words.extend(main.class.iter().map(|it| format!("--job-classname={it}")));
        words.push("--".to_owned());
        words.extend_from_slice(&main.arguments);
        self.program(BUILD, &words)
    }
}

impl Build {
    /// Reads the output of [`Scratch::build`].
    pub fn read(output: &str, main: &Main, job_settings: &Flat) -> Result<Self, Unbuilt> {
        let unknown = |cause: &str| Err(Unbuilt::Unknown(cause.to_owned()));
        let [log, archives, errors] = output.splitn(3, '\0').collect::<Vec<_>>()[..] else {
            return unknown("the pod ended while Flink built the job");
        };
        let mut jobs: Vec<_> = serde_json::Deserializer::from_str(archives)
            .into_iter::<Archive>()
            .map_while(Result::ok)
            .filter_map(|archive| archive.details())
            .collect();
        if jobs.len() > 1 {
            return unknown("main() starts several jobs");
        }
        if let Some(job) = jobs.pop().filter(|job| !job.vertices.is_empty()) {
            return Ok(Self::new(log, job.vertices));
        }
        let cause = cause(errors, job_settings);
        let is_remote = main.jar.as_ref().is_some_and(|it| local_path(it).is_none());
        if errors.contains(settings::FUSE) {
            unknown("it is a batch job")
        } else if is_remote && errors.contains("ArtifactFetchManager") {
            // An operator may fetch it with its own identity.
            unknown(&format!("the job's pod can't fetch the jar: {cause}"))
        } else if FAULTS_OF_THE_JOB.iter().any(|mark| errors.contains(mark)) {
            Err(Unbuilt::Fails(cause))
        } else {
            unknown(&cause)
        }
    }
}
