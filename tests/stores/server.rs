//! A PostgreSQL of one test's own, which it may restart.

use std::process::Command;

use hostling::Result;

use crate::fixture::Fixture;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres");

pub struct Server {
    pub folder: String,
}

impl Server {
    pub fn start() -> Result<Self> {
        Self::launch(&["start"])
    }

    pub fn standby(&self) -> Result<Self> {
        Self::launch(&["standby", &self.folder])
    }

    fn launch(arguments: &[&str]) -> Result<Self> {
        let output = Command::new(SCRIPT).args(arguments).output()?;
        anyhow::ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let folder = String::from_utf8(output.stdout)?.trim().into();
        Ok(Self { folder })
    }

    pub fn url(&self) -> Result<String> {
        let url = std::fs::read_to_string(format!("{}/url", self.folder))?;
        Ok(url.trim().into())
    }

    pub fn fixture(&self) -> Result<Fixture> {
        Ok(Fixture::at(self.url()?))
    }

    /// Changes a setting, and waits until new connections have it.
    pub async fn set(&self, name: &str, value: &str) -> Result {
        let fixture = self.fixture()?;
        fixture
            .execute(&format!("ALTER SYSTEM SET {name} = '{value}'"))
            .await;
        fixture.execute("SELECT pg_reload_conf()").await;
        fixture
            .until(&format!("current_setting('{name}') = '{value}'"))
            .await
    }

    pub fn tell(&self, verb: &str) -> Result {
        anyhow::ensure!(
            Command::new(SCRIPT)
                .args([verb, &self.folder])
                .status()?
                .success()
        );
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.tell("stop");
    }
}
