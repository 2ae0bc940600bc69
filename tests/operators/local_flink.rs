//! Real Flink as processes on loopback, and the programs of a rehearsal run beside it as they would be in a pod.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flink_engine::family::launch::Main;
use flink_engine::family::settings::Flat;
use flink_engine::object::Object;
use flink_engine::state::graph::{Build, Graph};
use flink_engine::state::program::{Chaining, Program, Scratch, Unbuilt, local_path};
use flink_engine::state::savepoint::{File, METADATA, Savepoint};
use flink_tests::{Outcome, Process, repository, within};
use serde_json::{Value, json};
use tempfile::TempDir;

const JAVA_OPTIONS: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC --add-opens=java.base/java.util=ALL-UNNAMED --add-opens=java.base/java.lang=ALL-UNNAMED";

fn run(command: &mut Command) -> String {
    Outcome::of(command).exits(0).stdout.trim().to_owned()
}

fn distribution(version: &str) -> PathBuf {
    run(Command::new(repository().join("tests/cluster/flink-dist")).arg(version)).into()
}

/// Compiles `cluster/Stages.java` for a release of Flink.
pub fn compile_stages(version: &str, jar: &Path) {
    let classes = tempfile::tempdir().unwrap();
    run(Command::new("javac")
        .args(["-proc:none", "-nowarn", "-cp"])
        .arg(distribution(version).join("lib/*"))
        .arg("-d")
        .arg(classes.path())
        .arg(repository().join("tests/cluster/Stages.java")));
    run(Command::new("jar")
        .args(["-c", "-e", "Stages", "-f"])
        .arg(jar)
        .arg("-C")
        .arg(classes.path())
        .arg("."));
}

/// A copy of Flink, with the job `Stages`.
pub struct Home(TempDir);

impl Home {
    pub fn of(version: &str) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        let parts = ["bin", "conf", "lib", "opt"].map(|part| distribution(version).join(part));
        run(Command::new("cp").arg("-a").args(parts).arg(home.path("")));
        run(Command::new("chmod").args(["-R", "+x", &home.path("bin")]));
        for folder in ["log", "plugins", "scratch"] {
            std::fs::create_dir(home.path(folder)).unwrap();
        }
        std::fs::write(home.path("scratch/environment"), "").unwrap();
        compile_stages(version, home.path("stages.jar").as_ref());
        home
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn settings(&self) -> Flat {
        let settings = [
            ("env.java.opts.all", JAVA_OPTIONS),
            ("parallelism.default", "2"),
        ];
        settings
            .map(|(key, value)| (key.into(), value.into()))
            .into()
    }

    /// What a program prints.
    pub fn execute(&self, program: impl FnOnce(Scratch<'_>) -> Program) -> Vec<u8> {
        let Program { command, input } = program(Scratch(&self.path("scratch")));
        let mut child = Command::new(&command[0])
            .args(&command[1..])
            .env("FLINK_HOME", self.0.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.as_mut().unwrap().write_all(&input).unwrap();
        child.wait_with_output().unwrap().stdout
    }

    pub fn main(&self, stages: &[String]) -> Main {
        Main {
            jar: Some(self.path("stages.jar")),
            class: None,
            arguments: stages.to_vec(),
        }
    }

    pub fn graph(&self, main: &Main) -> Result<Graph, Unbuilt> {
        let settings = self.settings();
        let build = |chaining| {
            let output = self.execute(|scratch| scratch.build(main, &settings, chaining));
            Build::read(&String::from_utf8_lossy(&output), main, &settings)
        };
        let graph = Graph::of(&build(Chaining::AsItIs)?, &build(Chaining::Off)?);
        Ok(graph.expect("the two builds agree"))
    }

    /// The savepoint at `path`, with all its headers.
    pub fn savepoint(&self, path: &str) -> Savepoint {
        let read = |file: &File, start, length| {
            let uri = file.uri(path);
            let output = self.execute(|it| it.read(local_path(&uri).unwrap(), start, length));
            output.strip_prefix(b"+").expect("it is there").to_vec()
        };
        let metadata = read(&File::Beside(METADATA.to_owned()), 0, u64::MAX);
        let mut savepoint = Savepoint::read(&metadata[..]).unwrap();
        for operator in &mut savepoint.operators {
            for header in operator.headers.clone() {
                operator.add_header(&read(&header.file, header.start, header.length));
            }
        }
        savepoint
    }
}

/// A JobManager and a TaskManager.
pub struct Session {
    url: String,
    jar: String,
    savepoints: String,
    _processes: [Process; 2],
}

impl Session {
    pub fn start(home: &Home) -> Self {
        let listeners = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let [rpc, rest] = listeners.map(|it| it.local_addr().unwrap().port());
        let settings = json!({
            "env.java.opts.all": JAVA_OPTIONS,
            "env.pid.dir": home.path("log"),
            "io.tmp.dirs": home.path("log"),
            "web.tmpdir": home.path("log"),
            "jobmanager.rpc.address": "127.0.0.1",
            "jobmanager.bind-host": "127.0.0.1",
            "jobmanager.rpc.port": rpc,
            "jobmanager.memory.process.size": "1g",
            "taskmanager.host": "127.0.0.1",
            "taskmanager.bind-host": "127.0.0.1",
            "taskmanager.memory.process.size": "2g",
            "taskmanager.numberOfTaskSlots": 8,
            "rest.address": "127.0.0.1",
            "rest.bind-address": "127.0.0.1",
            "rest.port": rest,
            "web.refresh-interval": 100,
            "restart-strategy.type": "none",
            "parallelism.default": 2,
            "execution.checkpointing.dir": format!("file://{}", home.path("checkpoints")),
        });
        std::fs::write(home.path("conf/config.yaml"), format!("{settings:#}")).unwrap();
        let start = |part: &str| {
            let mut command = Command::new(home.path(&format!("bin/{part}.sh")));
            let log = home.path(&format!("log/{part}"));
            Process::logged(command.arg("start-foreground"), log.as_ref())
        };
        let mut session = Self {
            url: format!("http://127.0.0.1:{rest}"),
            jar: String::new(),
            savepoints: format!("file://{}", home.path("savepoints")),
            _processes: ["jobmanager", "taskmanager"].map(start),
        };
        within(120, "Flink has slots", || {
            (session.ask("/overview", &[])["slots-total"] == 8).then_some(())
        });
        let file = format!("jarfile=@{}", home.path("stages.jar"));
        let uploaded = session.ask("/jars/upload", &["-F", &file]);
        session.jar = uploaded
            .text(&["filename"])
            .rsplit('/')
            .next()
            .unwrap()
            .into();
        session
    }

    fn ask(&self, path: &str, flags: &[&str]) -> Value {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "-m", "120"]).args(flags);
        let answer = Outcome::of(curl.arg(format!("{}{path}", self.url)));
        serde_json::from_str(&answer.stdout).unwrap_or_default()
    }

    fn post(&self, path: &str, body: Value) -> Value {
        self.ask(path, &["--data-binary", &body.to_string()])
    }

    /// Starts `Stages`, and waits until all its tasks run. Returns its ID, or Flink's errors.
    pub fn run(
        &self,
        stages: &[String],
        from: Option<&str>,
        settings: Value,
    ) -> Result<String, String> {
        let request = json!({"programArgsList": stages, "parallelism": 2, "savepointPath": from, "flinkConfiguration": settings});
        let answer = self.post(&format!("/jars/{}/run", self.jar), request);
        let id = answer["jobid"].as_str().ok_or(answer.to_string())?;
        within(120, "the job runs or fails", || {
            let job = self.ask(&format!("/jobs/{id}"), &[]);
            // A source that is scaled up has readers with nothing to read.
            let runs = |vertex: &Value| {
                let count = |state: &str| vertex["tasks"][state].as_u64().unwrap_or_default();
                vertex["parallelism"] == count("RUNNING") + count("FINISHED")
            };
            match job.text(&["state"]) {
                "FAILED" => Some(Err(self
                    .ask(&format!("/jobs/{id}/exceptions"), &[])
                    .to_string())),
                "RUNNING" if job.list(&["vertices"]).iter().all(runs) => Some(Ok(id.to_owned())),
                _ => None,
            }
        })
    }

    pub fn savepoint(&self, id: &str, format: &str) -> String {
        let path = format!("/jobs/{id}/savepoints");
        let request = json!({"target-directory": self.savepoints, "formatType": format});
        let trigger = self.post(&path, request);
        let path = format!("{path}/{}", trigger.text(&["request-id"]));
        let done = within(120, "the savepoint is taken", || {
            self.ask(&path, &[])
                .get("operation")
                .filter(|it| it.is_object())
                .cloned()
        });
        done["location"]
            .as_str()
            .unwrap_or_else(|| panic!("{done}"))
            .to_owned()
    }

    /// Cancels the job after its third checkpoint or later, and returns the one that is retained.
    pub fn retained_checkpoint(&self, id: &str) -> String {
        let checkpoints = || self.ask(&format!("/jobs/{id}/checkpoints"), &[]);
        within(120, "checkpoints are taken", || {
            (checkpoints()["counts"]["completed"].as_u64() > Some(2)).then_some(())
        });
        self.cancel(id);
        // Flink's answers are cached.
        std::thread::sleep(std::time::Duration::from_secs(1));
        checkpoints()
            .text(&["latest", "completed", "external_path"])
            .to_owned()
    }

    pub fn cancel(&self, id: &str) {
        let path = format!("/jobs/{id}");
        self.ask(&path, &["-X", "PATCH"]);
        within(120, "the job has ended", || {
            matches!(self.ask(&path, &[]).text(&["state"]), "CANCELED" | "FAILED").then_some(())
        });
    }
}
