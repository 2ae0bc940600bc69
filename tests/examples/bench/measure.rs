//! Time, CPU and memory, as Linux reports them.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Sorted measurements.
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    pub fn of(count: usize, measure: impl FnMut() -> f64) -> Self {
        std::iter::repeat_with(measure).take(count).collect()
    }

    pub fn one(value: f64) -> Self {
        Self(vec![value])
    }

    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    fn show(&self, unit: &str) -> String {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| self.quantile(share));
        let digits = if median < 10.0 { 2 } else { 0 };
        let spread = if self.0.len() > 1 {
            format!(" ({least:.digits$} to {most:.digits$})")
        } else {
            String::new()
        };
        format!("{median:.digits$} {unit}{spread}")
    }
}

pub fn row(work: &str, unit: &str, ours: &Samples, theirs: Option<&Samples>) {
    let beside = theirs.map(|it| {
        format!(
            "{} | {:.2}",
            it.show(unit),
            ours.quantile(0.5) / it.quantile(0.5)
        )
    });
    println!(
        "| {work} | {} | {} |",
        ours.show(unit),
        beside.as_deref().unwrap_or("|")
    );
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The CPU seconds that a process has used, in steps of 10 ms.
pub fn cpu(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("it runs");
    stat.rsplit(") ")
        .next()
        .unwrap_or_default()
        .split(' ')
        .skip(11)
        .take(2)
        .flat_map(str::parse::<f64>)
        .sum::<f64>()
        / 100.0
}

/// A running process's peak memory in MiB.
pub fn peak(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kilobytes = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .trim_end_matches("kB")
            .trim()
            .parse::<f64>()
            .ok()
    });
    kilobytes.unwrap_or_default() / 1024.0
}

pub struct Run {
    pub seconds: f64,
    pub mebibytes: f64,
}

/// Runs a command, which must end with one of these `codes`.
pub fn run(command: &mut Command, codes: &[i32]) -> Run {
    let (start, mut mebibytes) = (Instant::now(), 0.0_f64);
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("it starts");
    while child.try_wait().expect("it was started").is_none() {
        mebibytes = mebibytes.max(peak(child.id()));
        std::thread::sleep(
            start
                .elapsed()
                .div_f64(100.0)
                .min(Duration::from_millis(20)),
        );
    }
    let code = child.wait().expect("it has ended").code();
    assert!(
        code.is_some_and(|code| codes.contains(&code)),
        "{command:?} ended with {code:?}"
    );
    Run {
        seconds: start.elapsed().as_secs_f64(),
        mebibytes,
    }
}
