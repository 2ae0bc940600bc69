//! The job's settings, changed so that its Flink is alone and can run nothing.

use serde_json::json;

use super::Scratch;
use crate::disclosure::HIDDEN;
use crate::family::settings::Flat;

/// No failover strategy has this name. Only the adaptive scheduler needs none, so any other fails before it has started
/// a coordinator. Flink picks another by itself for a batch job.
pub(super) const FUSE: &str = "only-the-adaptive-scheduler-may-rehearse";

/// The beginnings of keys that tie Flink to the live job, or let it tell others.
const DROPPED: [&str; 17] = [
    "$internal.",
    "blob.",
    "env.log.",
    "env.pid.",
    "env.stdout-err.",
    "execution.job-listeners",
    "execution.job-status-changed-listeners",
    "execution.savepoint.path",
    "execution.state-recovery.path",
    "execution.target",
    "high-availability",
    "job-result-store.",
    "jobmanager.failure-enrichers",
    "metrics.reporter",
    "scheduler-mode",
    "traces.reporter",
    "events.reporter",
];

const FORCED: [(&str, &str); 18] = [
    // It builds the execution graph, and with it every coordinator, only once it has slots. No TaskManager can come.
    ("jobmanager.scheduler", "Adaptive"),
    ("jobmanager.execution.failover-strategy", FUSE),
    ("jobmanager.adaptive-scheduler.resource-wait-timeout", "1ms"),
    (
        "jobmanager.adaptive-scheduler.submission.resource-wait-timeout",
        "1ms",
    ),
    ("execution.shutdown-on-application-finish", "true"),
    ("execution.submit-failed-job-on-application-error", "false"),
    ("high-availability.type", "NONE"),
    ("jobmanager.rpc.address", "127.0.0.1"),
    ("jobmanager.bind-host", "127.0.0.1"),
    ("jobmanager.rpc.port", "0"),
    ("jobmanager.rpc.bind-port", "0"),
    ("rest.address", "127.0.0.1"),
    ("rest.bind-address", "127.0.0.1"),
    ("rest.bind-port", "0"),
    ("security.ssl.internal.enabled", "false"),
    ("security.ssl.rest.enabled", "false"),
    ("metrics.internal.query-service.port", "0"),
    ("user.artifacts.raw-http-enabled", "true"),
];

/// The keys of folders that the JobManager writes to, each with its place in the scratch folder.
const FOLDERS: [(&str, &str); 7] = [
    ("jobmanager.archive.fs.dir", "run/archive"),
    ("io.tmp.dirs", "run"),
    ("process.working-dir", "run"),
    ("process.jobmanager.working-dir", "run"),
    ("web.tmpdir", "run"),
    ("web.upload.dir", "run"),
    ("user.artifacts.base-dir", "fetched"),
];

/// Any one of these tells Flink's scripts how large a JVM to start.
const MEMORY: [&str; 3] = [
    "jobmanager.memory.process.size",
    "jobmanager.memory.flink.size",
    "jobmanager.memory.heap.size",
];

/// Errors go to one file, and the translation of the job to another, one line for each event.
pub(super) const LOGGING: &str = "
rootLogger.level = WARN
rootLogger.appenderRef.errors.ref = errors
appender.errors.name = errors
appender.errors.type = File
appender.errors.fileName = ${env:RUN}/errors.log
appender.errors.layout.type = PatternLayout
appender.errors.layout.pattern = %m%n
logger.graph.name = org.apache.flink.streaming.api.graph
logger.graph.level = DEBUG
logger.graph.additivity = false
logger.graph.appenderRef.graph.ref = graph
appender.graph.name = graph
appender.graph.type = File
appender.graph.fileName = ${env:RUN}/graph.log
appender.graph.layout.type = PatternLayout
appender.graph.layout.pattern = %enc{%m}{CRLF}%n
";

pub(super) fn isolated(job_settings: &Flat, scratch: Scratch<'_>) -> Flat {
    let mut settings = job_settings.clone();
    settings.retain(|key, _| !DROPPED.iter().any(|start| key.starts_with(start)));
    settings.extend(FORCED.map(|(key, value)| (key.to_owned(), value.to_owned())));
    for (key, folder) in FOLDERS {
        // The archive would otherwise go to the job's default file system.
        let scheme = if key.contains(".fs.") { "file://" } else { "" };
        settings.insert(key.to_owned(), format!("{scheme}{}/{folder}", scratch.0));
    }
    if !MEMORY.iter().any(|key| settings.contains_key(*key)) {
        settings.insert(MEMORY[0].to_owned(), "1g".to_owned());
    }
    settings
}

/// A `config.yaml`. JSON is YAML, and has no value that could be read as another key.
pub(super) fn file(settings: &Flat) -> String {
    format!("{:#}", json!(settings))
}

/// `text` without the values that Flink itself keeps out of its logs.
pub(super) fn without_credentials(text: &str, settings: &Flat) -> String {
    const MARKS: [&str; 7] = [
        "password",
        "secret",
        "key",
        "token",
        "auth",
        "jaas",
        "credential",
    ];
    let is_credential = |(key, value): &(&String, &String)| {
        // A shorter value, such as `true`, would be found all over.
        value.len() > 5 && MARKS.iter().any(|mark| key.to_lowercase().contains(mark))
    };
    let credentials = settings.iter().filter(is_credential);
    credentials.fold(text.to_owned(), |text, (_, value)| {
        text.replace(value, HIDDEN)
    })
}
