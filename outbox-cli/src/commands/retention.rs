use std::time::Duration;

use anyhow::Result;
use outbox_sqlx::admin::Admin;
use serde_json::json;

use crate::{input, output::Output};

#[derive(clap::Args)]
pub struct Retention {
    /// Keep them for this long from now on. A relay that asks for longer lengthens it again
    #[arg(value_parser = input::duration)]
    duration: Option<Duration>,
}

impl Retention {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        let mut retention = admin.retention().await?;
        if let Some(new) = self.duration {
            if let Some(old) = retention.filter(|old| *old > new) {
                let (count, [old, new]) =
                    (admin.count_prunable(new).await?, [old, new].map(humantime::format_duration));
                let removed = crate::output::counted(count, "delivered message");
                output.confirm(&format!("Shorten the retention from {old} to {new}, which removes {removed}?"))?;
            }
            admin.set_retention(new).await?;
            retention = Some(new);
        }
        output.either(&json!({ "retention_seconds": retention.map(|length| length.as_secs_f64()) }), || match retention
        {
            Some(length) => format!("Delivered messages are kept for {}.", humantime::format_duration(length)),
            None => "No relay has started yet. The first one sets the retention.".into(),
        })
    }
}
