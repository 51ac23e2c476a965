//! The `[dashboard]` section.

use std::path::PathBuf;

use hostling::config::{Config, ConfigError};
use serde::Deserialize;

use crate::service::Dashboard;
use crate::token::Token;

#[derive(Deserialize)]
struct Settings {
    listen: Option<String>,
    token: Option<Token>,
    token_file: Option<PathBuf>,
    #[serde(default)]
    read_only: bool,
}

impl Dashboard {
    /// The dashboard that the `[dashboard]` section asks for, or `None` if it has no `listen`.
    ///
    /// The other keys are `token`, `token_file` and `read_only`. A relative `token_file` is in the
    /// configuration's folder. Nothing is opened or written until the service starts.
    ///
    /// ```
    /// use hostling::config::Config;
    /// use hostling_dashboard::Dashboard;
    ///
    /// let config: Config = "[dashboard]\nlisten = '127.0.0.1:9190'".parse()?;
    /// assert!(Dashboard::from_config(&config)?.is_some());
    /// # hostling::Result::<()>::Ok(())
    /// ```
    pub fn from_config(config: &Config) -> Result<Option<Self>, ConfigError> {
        let settings: Settings = config.section("dashboard")?;
        let Some(listen) = settings.listen else {
            return Ok(None);
        };
        let mut problems = Vec::new();
        if !has_host_and_port(listen.trim()) {
            let problem =
                format!("{listen:?} is not a host and a port, such as \"127.0.0.1:9190\"");
            problems.push(config.error("dashboard.listen", problem));
        }
        if settings.token.is_some() && settings.token_file.is_some() {
            problems.push(config.error("dashboard.token_file", "set this or `token`, not both"));
        }
        ConfigError::combine(problems)?;

        let dashboard = Self::new(listen.trim()).read_only(settings.read_only);
        Ok(Some(match (settings.token, settings.token_file) {
            (Some(token), _) => dashboard.token(token),
            (None, Some(path)) => {
                dashboard.token_file(config.folder().unwrap_or("".as_ref()).join(path))
            }
            (None, None) => dashboard,
        }))
    }
}

fn has_host_and_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok()
    })
}
