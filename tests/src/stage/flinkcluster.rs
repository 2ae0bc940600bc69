//! The part of Spotify's operator: any change of a spec's revision is an update, for which it wants a final savepoint.

use flink_api::Query;
use flink_engine::address::Address;
use flink_engine::family::Release::Numbered;
use flink_engine::object::{Object, digest};
use serde_json::{Value, json};

use super::Operator;
use super::apache::{Config, configuration};
use crate::fixtures::patched;

impl Operator<'_> {
    pub(super) async fn flink_clusters(&self) -> flink_api::Result<()> {
        let clusters = self
            .api
            .list(
                &Address::new("flinkoperator.k8s.io/v1beta1", "flinkclusters"),
                Query::ALL,
            )
            .await?;
        self.flink()
            .cancel(|job| clusters.iter().all(|cluster| cluster.uid() != job.owner));
        for cluster in clusters
            .iter()
            .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
        {
            self.reconcile_cluster(cluster).await?;
        }
        Ok(())
    }

    async fn reconcile_cluster(&self, cluster: &Value) -> flink_api::Result<()> {
        let (spec, job) = (&cluster["spec"], &cluster["status"]["components"]["job"]);
        let revision = digest(&patched(
            spec,
            json!({"job": {"restartPolicy": null, "cleanupPolicy": null}}),
        ));
        let runs = self.flink().job(job.text(&["id"])).is_some_and(|started| {
            cluster
                .annotation("test/fault")
                .clone_into(&mut started.fault);
            started.runs()
        });
        if cluster.annotation("test/fault") == "operator-stuck" {
            return Ok(());
        }
        // As 0.6.0 does on a conflict: write the status that it had derived before.
        let overwrites = cluster.annotation("test/fault") == "overwrites-status"
            && job["restartCount"].is_null();
        if overwrites && job["finalSavepoint"] == true {
            let stale =
                json!({"finalSavepoint": null, "savepointLocation": null, "restartCount": 1});
            return self
                .write_status(cluster, json!({"components": {"job": stale}}))
                .await;
        }
        let from = spec["job"]["fromSavepoint"].as_str();
        let is_edited = cluster["status"]["revision"]["currentRevision"] != revision;
        let savepoint = match from {
            _ if !is_edited
                || !(job.is_null() || runs || from.is_some() || job["finalSavepoint"] == true) =>
            {
                let state = if runs || job["state"] != "Running" {
                    &job["state"]
                } else {
                    &json!("Succeeded")
                };
                return self.write_status(cluster, json!({"revision": {"nextRevision": revision}, "components": {"job": {"state": state}}})).await;
            }
            // As 0.3.8 to 0.5.9 do when their savepoint is slow: cancel, and go on from whatever was recorded.
            None => job["savepointLocation"].as_str(),
            Some(_) => from,
        };
        // The real one replaces the StatefulSets before it submits, and an edit in that time joins the same start.
        if job["finalSavepoint"] == true {
            tokio::time::sleep(std::time::Duration::from_millis(400)).await;
            let now = self
                .api
                .get(&crate::fixtures::address(cluster))
                .await?
                .unwrap_or_default();
            if now["metadata"]["generation"] != cluster["metadata"]["generation"] {
                return Ok(());
            }
        }
        self.new_manager(
            cluster,
            &format!("{}-jobmanager", cluster.name()),
            json!({"app": "flink", "cluster": cluster.name()}),
        )
        .await?;
        let image = spec.text(&["image", "name"]);
        let id = (!image.contains("missing") && !self.is_clumsy)
            .then(|| {
                self.flink().start(
                    cluster,
                    image,
                    savepoint,
                    configuration(&Config::new(), cluster),
                )
            })
            .flatten();
        let mut components = json!({"job": {"state": if id.is_some() { "Running" } else { "DeployFailed" }, "id": id, "finalSavepoint": null, "fromSavepoint": savepoint}});
        let ready = json!({"name": cluster.name(), "state": "Ready"});
        let counted = patched(&ready, json!({"replicas": 1, "ready": "1/1"}));
        let parts = match self.release < Numbered(0, 4, 2) {
            true => json!({"jobManagerStatefulSet": ready, "taskManagerStatefulSet": ready}),
            false => {
                json!({"jobManager": counted, "taskManager": patched(&counted, json!({"selector": ""}))})
            }
        };
        for parts in [
            parts,
            json!({"configMap": ready, "jobManagerService": ready}),
        ] {
            json_patch::merge(&mut components, &parts);
        }
        self.write_status(cluster, json!({"state": "Running", "revision": {"currentRevision": revision, "nextRevision": revision}, "components": components})).await
    }
}
