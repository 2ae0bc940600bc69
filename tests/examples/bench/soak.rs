//! Valid reviews among stalled connections, dropped requests, and oversized and deeply nested bodies.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use flink_tests::{Cluster, Webhook};

use crate::measure::{Samples, peak, row};
use crate::reviews::{conversion, running_first};

pub fn ten_minutes() {
    let cluster = Cluster::bare();
    let server = Webhook::start(&cluster, &[]);
    if let Some(cgroup) = flink_tests::setting("CAPPED_CGROUP") {
        std::fs::write(cgroup.join("cgroup.procs"), server.pid().to_string())
            .expect("the server can join it");
    }
    let valid = conversion(&running_first("a", 50).to_string());
    let nested = conversion(&format!(
        r#"{{"kind":{}{}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    ));
    let post = |path, body: &[u8]| server.api.exchange(path, Some(body.to_vec()));
    let (large, mut stalled, mut answered) = (vec![b' '; 9 << 20], VecDeque::new(), 0);
    let mut peak_after = |seconds| {
        let start = Instant::now();
        while start.elapsed().as_secs() < seconds {
            stalled.push_front(
                std::net::TcpStream::connect(("127.0.0.1", server.port)).expect("it listens"),
            );
            stalled.truncate(200);
            cluster.call(async {
                let dropped =
                    tokio::time::timeout(Duration::from_millis(10), post("/convert", &large));
                let good = futures::future::try_join_all((0..20).map(|_| post("/convert", &valid)));
                let (_, oversized, nested, good) = tokio::join!(
                    dropped,
                    post("/validate", &large),
                    post("/convert", &nested),
                    good
                );
                assert!(oversized.is_err() && nested.is_err());
                answered += good.expect("no valid review fails").len();
            });
            std::thread::sleep(Duration::from_millis(500));
        }
        Samples::one(peak(server.pid()))
    };
    let (early, late) = (peak_after(120), peak_after(480));
    row(
        &format!(
            "peak memory after 10 minutes of mixed load ({answered} valid reviews), beside that after 2"
        ),
        "MiB",
        &late,
        Some(&early),
    );
}
