//! The manual: its generated pages, its commands and its examples.

use flink_engine::catalogue;
use flink_engine::object::Object;
use flink_engine::report::{Severity, Waivers};
use flink_engine::rules::Rules;
use flink_tests::fixtures::{self, apache, job, patched};
use flink_tests::{Cluster, Outcome, Stage, Webhook, plugin, program, repository};
use serde_json::{Value, json};

const MARK: &str = "<!-- What follows is written by `make docs`. -->\n";

fn assert_generated(page: &str, text: &str) {
    let path = repository().join("docs").join(page);
    let saved = std::fs::read_to_string(&path).unwrap();
    let wanted = format!("{}{MARK}\n{text}", saved.split_once(MARK).unwrap().0);
    if std::env::var_os("WRITE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(saved == wanted, "{page} is out of date: run make docs");
}

fn help(command: &[&str]) -> String {
    let text = plugin(&[command, &["-h"]].concat()).exits(0).stdout;
    assert!(text.contains("Example"), "{command:?} has no example");
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
    let listed = text
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let below = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["help", ""].contains(name));
    let is_shared = |part: &&str| !command.is_empty() && part.starts_with("Connection");
    let own: Vec<_> = text
        .trim_end()
        .split("\n\n")
        .filter(|part| !is_shared(part))
        .collect();
    let title = [&["kubectl flink"], command].concat().join(" ");
    format!("## {title}\n\n```text\n{}\n```\n\n", own.join("\n\n"))
        + &below
            .map(|name| help(&[command, &[name]].concat()))
            .collect::<String>()
}

#[test]
fn generated_pages_are_current() {
    assert_generated("commands.md", &format!("{}\n", help(&[]).trim_end()));
    let verb = |severity, error| {
        if severity == Severity::Error {
            error
        } else {
            "warns"
        }
    };
    let rules = catalogue::ALL.iter().map(|(rule, example)| {
        format!(
            "| `{}` | {} | {example} | {} |\n",
            rule.name,
            verb(rule.severity, "denies"),
            rule.fix
        )
    });
    assert_generated(
        "guard.md",
        &format!(
            "| Rule | | Example | The safe way |\n|---|---|---|---|\n{}",
            rules.collect::<String>()
        ),
    );
    let hazards = flink_engine::family::all_hazards().map(|(family, rule, when, message)| {
        format!(
            "| {family} | {when} | `{}` | {} | {message} |\n",
            rule.name,
            verb(rule.severity, "blocks")
        )
    });
    assert_generated(
        "releases.md",
        &format!(
            "| Family | Going | Rule | | Why |\n|---|---|---|---|---|\n{}",
            hazards.collect::<String>()
        ),
    );
}

/// The fenced blocks of a page that are in this language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

#[test]
fn every_command_and_file_in_the_manual_is_understood() {
    let pages = std::fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    for page in pages
        .filter(|page| page.ends_with(".md"))
        .chain(["README.md".to_owned()])
    {
        for line in blocks(&page, "sh")
            .iter()
            .flat_map(|block| block.lines())
            .filter(|line| line.starts_with("kubectl flink"))
        {
            let outcome = Outcome::of(program("sh").current_dir(folder.path()).args(["-c", line]))
                .never_says("For more information");
            assert!(matches!(outcome.code, Some(0 | 2)), "{line}: {outcome}");
            count += 1;
        }
        for file in blocks(&page, "yaml") {
            assert!(
                Rules::parse(&page, file.as_bytes()).is_ok()
                    || Waivers::parse(&page, file.as_bytes()).is_ok(),
                "{file}"
            );
        }
    }
    assert!(count > 20);
}

#[test]
fn the_commands_of_the_manual_run() {
    let (cluster, _stage) = Stage::running(&apache("1.14.0"), &[job("orders")]);
    let _webhook = Webhook::install(&cluster, &[]);
    cluster.manifests("old/all.yaml", &apache("1.14.0"));
    cluster.manifests("new/all.yaml", &apache("1.15.0"));
    cluster.manifests("jobs/orders.yaml", &[job("orders")]);
    for (file, image) in [
        ("orders.yaml", "flink:1.20.4"),
        ("orders-next.yaml", "flink:1.20.5"),
    ] {
        cluster.manifests(
            file,
            &[patched(&job("orders"), json!({"spec": {"image": image}}))],
        );
    }
    for (page, index) in [
        ("README.md", 1),
        ("docs/checking.md", 0),
        ("docs/upgrading.md", 0),
        ("docs/recovery.md", 0),
        ("docs/jobs.md", 0),
        ("docs/jobs.md", 1),
    ] {
        for line in blocks(page, "sh")[index]
            .lines()
            .filter_map(|line| line.split(" #").next())
        {
            let waits = ["flink upgrade", "flink rollback", "flink rollout"]
                .iter()
                .any(|it| line.contains(it));
            let asks = waits
                || ["savepoint ", "suspend", "resume"]
                    .iter()
                    .any(|it| line.contains(it));
            let line = format!(
                "{line} {} {}",
                if asks { "--yes" } else { "" },
                if waits { "--settle=0s" } else { "" }
            );
            Outcome::of(
                cluster
                    .command("sh")
                    .current_dir(cluster.path(""))
                    .args(["-c", &line]),
            )
            .exits(0);
        }
    }
    let completions =
        Outcome::of(
            cluster
                .command("kubectl-flink")
                .args(["__complete", "suspend", "or"]),
        );
    assert!(completions.exits(0).stdout.starts_with("orders"));
}

#[test]
fn kustomize_gives_what_install_does_and_the_server_takes_the_examples() {
    let build = |folder: &str| {
        fixtures::parse(
            &Outcome::of(
                program("kubectl")
                    .arg("kustomize")
                    .arg(repository().join(folder)),
            )
            .exits(0)
            .stdout,
        )
    };
    let sorted = |mut objects: Vec<Value>| {
        objects.sort_by_key(Object::title);
        objects
    };
    let printed = fixtures::parse(
        &plugin(&["install", "-o", "yaml", "--image", flink_tests::node::IMAGE])
            .exits(0)
            .stdout,
    );
    assert_eq!(sorted(build("manifests")), sorted(printed));
    let cluster = Cluster::bare();
    let (issued, rest): (Vec<_>, Vec<_>) = build("manifests/cert-manager")
        .into_iter()
        .partition(|it| it.group() == "cert-manager.io");
    cluster.install(&rest);
    let pod =
        &rest.iter().find(|it| it.kind() == "Deployment").unwrap()["spec"]["template"]["spec"];
    assert!(
        issued
            .iter()
            .any(|it| it["spec"]["secretName"] == pod["volumes"][0]["secret"]["secretName"])
    );
    cluster.install(&fixtures::read(
        repository().join("manifests/gitops/hooks.yaml"),
    ));
}
