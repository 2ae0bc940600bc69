//! Shows what is to be done, and asks whether it may.

use serde_json::Value;

use crate::args::{Approval, Running};
use crate::failure::{Failure, Result};
use crate::ui::{self, output};

impl Running {
    /// Shows a plan. As data it is printed at the end, with what came of it; whoever is asked first still sees it.
    pub fn show(&self, data: Value, text: &str) {
        let is_asked = self.approval.asks() && self.approval.dry_run.is_none();
        if !output::set_result(data) || is_asked {
            ui::print(text);
        }
    }
}

impl Approval {
    pub fn asks(&self) -> bool {
        !self.yes && self.approve.is_none()
    }

    /// Succeeds if the plan with this digest may run.
    pub fn grant(&self, digest: &str, question: &str) -> Result<()> {
        match &self.approve {
            Some(approved) if approved != digest => {
                let failure = Failure::failed(format!(
                    "the plan is no longer the one approved: its digest is {digest}; nothing was written"
                ));
                Err(failure.next("Look at the plan above, and approve that."))
            }
            None if !self.yes => ui::confirm(question),
            _ => Ok(()),
        }
    }
}
