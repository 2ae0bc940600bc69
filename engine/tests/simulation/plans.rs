//! The plan of each change of each kind of job in each condition, as a snapshot.

use flink_engine::object::Object;
use flink_engine::plan::rollout::{Wish, WishedState};
use flink_engine::plan::{Earlier, Strategy};
use flink_engine::run::Goal;
use serde_json::json;

use crate::flink::Fate;
use crate::process::Scene;
use crate::schedule::{running_job, with_image};
use crate::world::Actor;

const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/simulation/plans.txt");

fn in_condition(seed: u64, condition: &str) -> Scene {
    let mut scene = running_job(seed, None);
    let (live, now) = (scene.live().unwrap(), scene.world.now);
    match condition {
        "stopped" => scene.alone(Goal::Suspended, Actor::Us).unwrap(),
        "crashing" => scene
            .world
            .flink
            .last_of(live.uid())
            .unwrap()
            .end(Fate::Failing, now),
        _ => {}
    }
    scene.wait(60_000);
    scene
}

fn wishes(scene: &Scene) -> [(&'static str, Wish); 4] {
    let wish = |strategy, state| Wish {
        manifest: with_image(scene.manifest.clone(), "second"),
        strategy,
        pauses: false,
        state,
    };
    let path = "file:/earlier".to_owned();
    let earlier = Earlier {
        path: path.clone(),
        at: 0,
    };
    [
        ("rollout", wish(Strategy::Savepoint, WishedState::Running)),
        (
            "blue/green",
            wish(Strategy::BlueGreen, WishedState::Running),
        ),
        (
            "undo",
            wish(Strategy::Savepoint, WishedState::Newest(Some(earlier))),
        ),
        (
            "restore",
            wish(Strategy::Savepoint, WishedState::Named(path)),
        ),
    ]
}

#[test]
fn plans_are_as_their_snapshot() {
    let mut text = String::new();
    for seed in [1, 6] {
        for condition in ["running", "stopped", "crashing"] {
            let mut scene = in_condition(seed, condition);
            let live = scene.live().unwrap();
            for (name, wish) in wishes(&scene) {
                let plan = scene.plan(&live, &wish).unwrap();
                let steps = json!(plan.steps);
                let steps = steps.list(&[]).iter().map(|step| step.text(&["action"]));
                let rules = plan
                    .report
                    .findings
                    .iter()
                    .map(|finding| finding.rule.as_str());
                let outcome = if plan.report.safe {
                    Vec::from_iter(steps).join(", ")
                } else {
                    "blocked".to_owned()
                };
                text += &format!(
                    "{name} of a {condition} {}: {outcome} {:?}\n",
                    live.kind(),
                    Vec::from_iter(rules)
                );
            }
        }
    }
    if std::env::var_os("WRITE_SNAPSHOTS").is_some() {
        std::fs::write(SNAPSHOT, &text).unwrap();
    }
    assert_eq!(
        text,
        std::fs::read_to_string(SNAPSHOT).unwrap(),
        "set WRITE_SNAPSHOTS if this is meant"
    );
}
