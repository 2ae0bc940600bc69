//! Points children's owner references at the version that their owners have now. The garbage collector ignores a
//! child whose owner's version is not served, so such a child would leak.

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::object::Object;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::AT_ONCE;
use crate::cluster::discovery::Discovery;
use crate::failure::Result;
use crate::ui;

/// The objects of one kind, at their new version.
pub struct Owners<'a> {
    pub collection: Address,
    pub kind: &'a str,
}

impl Owners<'_> {
    pub async fn repoint_children(&self, api: &Api) -> Result<()> {
        let mut unread = Vec::new();
        for collection in Discovery::new(api).patchable().await? {
            // Someone else's kind may be broken for good, by a conversion webhook that is gone.
            let is_custom =
                collection.group().contains('.') && !collection.group().ends_with(".k8s.io");
            let mut listing = api.pages(&collection, Query::ALL.metadata());
            loop {
                let page = match listing.next().await {
                    Err(error) if error.is_forbidden() || (is_custom && error.code().is_some()) => {
                        unread.push(collection.plural.clone());
                        break;
                    }
                    page => page?,
                };
                let Some(page) = page else { break };
                let children =
                    stream::iter(page).map(|child| self.repoint(api, &collection, child));
                children
                    .buffer_unordered(AT_ONCE)
                    .try_collect::<()>()
                    .await?;
            }
        }
        if !unread.is_empty() {
            ui::note(&format!(
                "  not searched for children, since they can't be listed: {}",
                unread.join(", ")
            ));
        }
        Ok(())
    }

    async fn repoint(&self, api: &Api, collection: &Address, mut child: Value) -> Result<()> {
        let address = collection
            .clone()
            .within(child.namespace())
            .named(child.name());
        while let Some(patch) = self.patch_for(&child) {
            match api.patch(&address, &patch).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {
                    child = api.get(&address).await?.unwrap_or_default()
                }
                patched => return Ok(patched.map(drop)?),
            }
        }
        Ok(())
    }

    /// It replaces the whole list of owners, so it holds only for the child as it was read.
    fn patch_for(&self, child: &Value) -> Option<Value> {
        let was = child.list(&["metadata", "ownerReferences"]);
        let mut owners = was.to_vec();
        for owner in owners
            .iter_mut()
            .filter(|it| it.kind() == self.kind && it.group() == self.collection.group())
        {
            owner["apiVersion"] = self.collection.api_version.as_str().into();
        }
        (owners != was).then(|| json!({"metadata": {"resourceVersion": child["metadata"]["resourceVersion"], "ownerReferences": owners}}))
    }
}
