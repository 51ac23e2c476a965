//! tokio-cron-scheduler. It takes no part in the herds, since it does not deliver every fire.

use tokio_cron_scheduler::{Job, JobScheduler};

use crate::probe::registration;

pub async fn register(expressions: Vec<String>) -> [f64; 2] {
    let scheduler = JobScheduler::new().await.unwrap();
    registration(expressions.len(), async {
        for expression in &expressions {
            let job = Job::new_async(expression.as_str(), |_, _| Box::pin(async {})).unwrap();
            scheduler.add(job).await.unwrap();
        }
        scheduler.start().await.unwrap();
    })
    .await
}
