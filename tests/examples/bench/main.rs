//! Times commands and endpoints beside their peers, and prints the rows of a Markdown table.
//!
//! Arguments name the parts to run. docs/performance.md tells the method.

mod fleet;
mod measure;
mod reviews;
mod soak;

use std::process::Command;

use flink_tests::{corpus, fixtures, program, setting};

use self::measure::{Samples, row, run};

/// A peer's program in `$PEERS`. Without it, says that it is skipped.
fn peer(name: &str) -> Option<std::path::PathBuf> {
    let found = setting("PEERS")
        .map(|folder| folder.join(name))
        .filter(|path| path.exists());
    if found.is_none() {
        eprintln!("SKIPPED the peer {name}");
    }
    found
}

fn check() {
    let corpus = corpus();
    let folder = tempfile::tempdir().expect("a folder can be made");
    let write = |copies: usize| {
        ["1.12.1", "1.15.0"].map(|release| {
            let text =
                std::fs::read_to_string(corpus.join("apache").join(release).join("crds.yaml"))
                    .expect("it is there");
            let crd = text
                .split("\n---")
                .find(|it| it.contains("name: flinkdeployments."))
                .expect("it has that CRD");
            let others = (1..copies).map(|copy| {
                format!(
                    "\n---\n{}",
                    crd.replace("flink.apache.org", &format!("copy{copy}.example"))
                )
            });
            std::fs::write(
                folder.path().join(release),
                others.fold(crd.to_owned(), |all, it| all + &it),
            )
            .expect("the folder is writable");
            folder.path().join(release).display().to_string()
        })
    };
    for copies in [1, 10, 100] {
        let files = write(copies);
        let runs =
            [(); 3].map(|()| run(program("kubectl-flink").arg("check").args(&files), &[0, 1]));
        row(
            &format!("`check` of {copies} pairs"),
            "s",
            &runs.iter().map(|it| it.seconds).collect(),
            None,
        );
        row(
            &format!("`check` of {copies} pairs: memory"),
            "MiB",
            &runs.iter().map(|it| it.mebibytes).collect(),
            None,
        );
    }
    // crdify reads one CRD a file.
    let files = write(1);
    let time = |command: &mut Command| Samples::of(9, || run(command, &[0, 1]).seconds * 1e3);
    let theirs = peer("crdify")
        .map(|it| time(Command::new(it).args(files.iter().map(|file| format!("file://{file}")))));
    row(
        "`check` of two large CRDs, beside crdify",
        "ms",
        &time(program("kubectl-flink").arg("check").args(&files)),
        theirs.as_ref(),
    );
}

/// Each consecutive pair of releases in `$HISTORIES`, which holds PROJECT/RELEASE/ folders of CRDs.
fn histories() {
    let Some(histories) = setting("HISTORIES") else {
        return eprintln!("SKIPPED the histories");
    };
    let numbers = |path: &std::path::PathBuf| -> Vec<u32> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.split(|it: char| !it.is_ascii_digit())
            .flat_map(str::parse)
            .collect()
    };
    for project in fixtures::entries(histories) {
        let mut releases = fixtures::entries(project.clone());
        releases.sort_by_key(numbers);
        let time = |pair| run(program("kubectl-flink").arg("check").args(pair), &[0, 1]).seconds;
        let name = project.file_name().unwrap_or_default().display();
        let seconds = releases.windows(2).map(time).collect();
        row(
            &format!("`check` of a release of {name}"),
            "s",
            &seconds,
            None,
        );
    }
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let parts: [(&str, fn()); 8] = [
        ("check", check),
        ("histories", histories),
        ("reviews", reviews::one_object),
        ("batch", reviews::batch),
        ("list", fleet::list_across_versions),
        ("soak", soak::ten_minutes),
        ("fleet-1000", || fleet::of(1000)),
        ("fleet-10000", || fleet::of(10_000)),
    ];
    println!("| Work | Ours | Beside it | Ours / that |\n|---|---|---|---|");
    parts
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
        .for_each(|(_, part)| part());
}
