//! The steps that concern the installation: CRDs, the operator, and the checks around them.

use flink_engine::object::Object;
use flink_engine::plan::Step;
use futures::{StreamExt, TryStreamExt, stream};

use super::migrate::Migrator;
use super::{Driver, backup, last_look, operator};
use crate::cluster::{apply, deployment};
use crate::failure::Result;
use crate::helm::Helm;
use crate::{ui, wait};

impl Driver<'_> {
    /// Waits until a GitOps tool has given each Deployment the target's images.
    async fn await_sync(&self) -> Result<()> {
        for write in self
            .plan
            .writes
            .iter()
            .filter(|write| write.target.kind() == "Deployment")
        {
            let unsynced = format!("{} does not have the target's images", write.address);
            let is_synced =
                async || wait::done_if(operator::has_images(self.api, write).await?, &unsynced);
            wait::until(self.pace.timeout, is_synced).await?;
        }
        Ok(())
    }

    pub(super) async fn change_installation(&self, step: &Step) -> Result<()> {
        let (api, plan) = (self.api, self.plan);
        match step {
            // The engine has tasks for these.
            Step::Savepoint { .. }
            | Step::Stop { .. }
            | Step::Restore { .. }
            | Step::Restart { .. }
            | Step::Patch
            | Step::Swap
            | Step::Rewind
            | Step::Clear
            | Step::Start
            | Step::Prove
            | Step::Hold
            | Step::Retire
            | Step::Follow => Ok(()),
            Step::Observe => self.observe().await,
            Step::Rehearse => self.rehearse().await,

            Step::ProveImages => {
                let prove = |pod| operator::prove_image(api, pod, self.pace.timeout);
                stream::iter(&plan.probes)
                    .map(Ok)
                    .try_for_each_concurrent(None, prove)
                    .await
            }
            Step::Apply { writes, .. } => {
                let put = async {
                    for write in writes.iter().map(|index| &plan.writes[*index]) {
                        apply::write(api, &plan.installers, &write.address, &write.target).await?;
                        apply::hand_over(
                            api,
                            &write.address,
                            &write.target,
                            plan.applier_of(write),
                        )
                        .await?;
                    }
                    Ok(())
                };
                last_look::before(api, plan, writes, put).await
            }
            Step::StopOperator => operator::stop(api, &plan.pause, self.pace.timeout).await,
            Step::Widen { migration } => Migrator::new(api, plan, *migration)?.widen().await,
            Step::Rewrite { migration } => Migrator::new(api, plan, *migration)?.rewrite().await,
            Step::Narrow { migration } => Migrator::new(api, plan, *migration)?.narrow().await,
            Step::StartOperator => operator::start(api, &plan.pause).await,
            Step::RestartOperator => {
                for (address, crd) in &plan.stale_operators {
                    operator::restart(api, address, crd, self.pace.timeout).await?;
                }
                Ok(())
            }
            Step::RemoveHooks => {
                for address in &plan.removals {
                    api.delete(address).await?;
                }
                Ok(())
            }
            Step::AimHooks => operator::aim_hooks(api, &plan.aims).await,
            Step::CloseHooks => operator::set_hooks(api, &plan.pause, "Fail").await,
            Step::Helm => match &plan.helm {
                Some(run) => {
                    let helm = Helm::new(self.connection)?;
                    helm.prepare(api, run).await?;
                    last_look::before(api, plan, &plan.crds_written_by(step), helm.run(run)).await
                }
                None => Ok(()),
            },
            Step::AwaitSync => self.await_sync().await,
            Step::AwaitOperator => {
                stream::iter(plan.rolled_out())
                    .map(Ok)
                    .try_for_each(|it| deployment::await_rollout(api, it, self.pace.timeout))
                    .await
            }
            Step::PutBack => {
                // Stopped jobs must not wait for this. If it fails again at the end, so does the run.
                if let Err(failure) = backup::put_back(api, &plan.put_back).await {
                    ui::note(&format!("  {}", failure.message));
                }
                Ok(())
            }
            Step::Verify => {
                self.verify().await?;
                backup::put_back(api, &plan.put_back).await?;
                backup::compare(self.journal, plan).await
            }
        }
    }
}
